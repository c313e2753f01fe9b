//! The load check of packages that have no record.

use crate::{
    judging::{for_gpus, index, installed, lab},
    support::{Exits, Lab, fatbin::compile, wheel::Wheel},
};

const OPEN: &str = "import ctypes, os\nctypes.CDLL(os.path.dirname(__file__) + '/libcore.so')\n";

fn native(lab: &Lab, name: &str, source: &str, code: &str) -> Wheel {
    let library = compile(&lab.path("c"), "libcore.so", source, &[], &[]);
    Wheel::new(name, "1").file(&format!("{name}/libcore.so"), library).file(&format!("{name}/__init__.py"), code)
}

fn unloadable(lab: &Lab, name: &str, code: &str) -> Wheel {
    native(lab, name, "void absent(void); void start(void) { absent(); }", code)
}

#[test]
fn a_named_wheel_whose_library_does_not_load_is_refused() {
    let lab = lab();
    let reworded = format!("try:\n    exec({OPEN:?})\nexcept OSError:\n    raise RuntimeError('see the manual')");
    index(&lab, [unloadable(&lab, "direct", OPEN), unloadable(&lab, "reworded", &reworded)]);
    index(&lab, [native(&lab, "crashing", "", "import os; os.abort()"), native(&lab, "good", "", OPEN)]);
    for name in ["direct", "reworded", "crashing"] {
        let mut install = lab.mlpkg(&format!("install good {name} --python env"));
        lab.untouched(&mut install, 1).says(&format!("{name} 1 failed its load check"));
    }
    lab.write("mlpkg.toml", "packages = ['direct']");
    lab.ok("lock");
    lab.untouched(&mut lab.mlpkg("sync --python env"), 1).says("undefined symbol: absent");
    index(&lab, [Wheel::new("app", "1").requires("direct")]);
    assert_eq!(installed(&lab, "app"), "app-1 direct-1", "a dependency may never be imported");
    assert_eq!(installed(&lab, "direct --no-deps"), "direct-1");
}

#[test]
fn what_may_need_more_than_an_import_gets_a_warning() {
    let lab = lab();
    index(&lab, [native(&lab, "picky", "", "raise ImportError('import its user first')")]);
    lab.ok("install picky --python env").says("cannot tell whether picky 1 runs").says("import its user first");
    let code = "import ctypes; ctypes.CDLL('libnvidia-absent.so.1')";
    index(&lab, [for_gpus(&lab, "tool", "1", &[60]).file("tool/__init__.py", code)]);
    lab.untouched(&mut lab.mlpkg("install tool --gpu none --python env"), 1);
    lab.ok("install tool --python env").says("cannot tell whether tool 1 runs");
}

#[test]
fn all_share_one_process_unless_they_cannot() {
    let lab = lab();
    let log = lab.path("started");
    let noting = format!("import os\nprint(os.getpid(), file=open({:?}, 'a'), flush=True)\n", log.to_str().unwrap());
    let jealous = format!("{noting}import sys\n'one' in sys.modules and os.abort()");
    index(
        &lab,
        [native(&lab, "one", "", &noting), native(&lab, "two", "", &noting), native(&lab, "wary", "", &jealous)],
    );
    let processes = |requests: &str| {
        lab.write("started", "");
        let outcome = lab.ok(&format!("install {requests} --reinstall --python env --json")).json();
        assert_eq!(outcome["load_checked"].as_array().unwrap().len(), 2);
        std::collections::BTreeSet::from_iter(lab.read("started").lines()).len()
    };
    assert_eq!(processes("one two"), 1);
    assert_eq!(processes("one wary"), 2);
}

#[test]
fn a_package_with_a_spec_must_run_even_as_a_dependency() {
    let lab = lab();
    index(&lab, [Wheel::new("app", "1").requires("ctranslate2==1"), Wheel::new("app", "2").requires("ctranslate2==2")]);
    index(
        &lab,
        [Wheel::new("ctranslate2", "1"), for_gpus(&lab, "ctranslate2", "2", &[80, 90]), Wheel::new("numpy", "1")],
    );
    lab.untouched(&mut lab.mlpkg("install app==2 --python env"), 3).says("ctranslate2 2: no kernels for sm_61");
    let ran = lab.untouched(&mut lab.mlpkg("install app numpy --python env"), 1);
    ran.says("ctranslate2 1 failed its load check").says("<smoke test>");
}

#[test]
fn the_caps_of_a_spec_hold_for_every_release() {
    let lab = lab();
    index(&lab, [Wheel::new("numpy", "2.5"), Wheel::new("numpy", "2.6")]);
    index(&lab, [Wheel::new("tensorflow_cpu", "1").requires("numpy").file("tensorflow/__init__.py", "")]);
    lab.ok("install tensorflow-cpu --python env --dry-run").says("+ numpy 2.5");
    lab.mlpkg("install tensorflow-cpu numpy==2.6 --python env").exits(3).says("works only with numpy<2.6");
    lab.unpack(Wheel::new("numpy", "2.6"));
    lab.unpack(Wheel::new("tensorflow_cpu", "1").requires("numpy"));
    lab.mlpkg("doctor env").exits(1).says("works only with numpy<2.6, and numpy 2.6 is installed");
}
