//! The Python package in `hooks/python`, on the binary that cargo built.

use crate::support::{Exits, Lab, repository, wheel::publish_core_and_vision};

const SESSION: &str = "
import mlpkg, pathlib, warnings
assert mlpkg.resolve('core', gpu='sm61', driver='570')['selected']['version'] == '1'
try:
    mlpkg.resolve('core', gpu=['sm61', 'sm90'])
except mlpkg.NothingFitsError as error:
    print(error.status, error.result['rejected'][0]['reason'], str(error).split(' fits')[0])
assert mlpkg.install('core@1')['changed']
import core
with warnings.catch_warnings(record=True) as caught:
    mlpkg.install('core@2', quiet=True)
print(core.VERSION, caught[0].message)
pathlib.Path('cut.so').write_bytes(b'\\x7fELF\\x02\\x01')
print(mlpkg.doctor()['faults'], mlpkg.doctor(pathlib.Path('cut.so'))['faults'][0]['kind'])
try:
    mlpkg.paths('--json')
except mlpkg.UsageError as error:
    print('not a valid name' in str(error))
";

#[test]
fn the_functions_and_the_module_work_on_the_running_environment() {
    let lab = Lab::new();
    lab.venv(false);
    publish_core_and_vision(&lab);
    let python = |arguments: &[&str]| {
        let mut command = lab.command("env/bin/python");
        command.env("PYTHONPATH", repository().join("hooks/python")).env("MLPKG_PROGRAM", env!("CARGO_BIN_EXE_mlpkg"));
        command.arg("-B").args(arguments).exits(0)
    };
    let ran = python(&["-c", SESSION]);
    let expected = "3 gpu-arch no build of core\n1+cpu restart Python to use the new core\n[] damaged-file\nTrue\n";
    assert_eq!(ran.says("Resolved core@1").stdout, expected);
    python(&["-m", "mlpkg", "list"]).says("core");
}
