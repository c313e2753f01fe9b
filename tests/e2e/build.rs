//! A build from source: its run, its result, and publishing it.

use std::fs;

use serde_json::json;

use crate::support::{
    Exits,
    fatbin::{self, SASS},
    project::Project,
};

#[test]
fn a_build_is_made_once_and_outlives_the_cache() {
    let project = Project::new();
    project.install_creating("demo --build never").exits(3).says("--build never");
    project.install_creating("demo --dry-run").exits(0).says("Would install demo 1.0+cpu");
    assert!(project.server.requests("").is_empty() && !project.lab.path("env").exists());

    let ran = project.install_creating("demo --json --jobs 3").env("CFLAGS", "-march=native").exits(0);
    ran.says("demo 1.0+cpu will be built from source").says("about a minute");
    assert_eq!(ran.json()["packages"][0]["built"], true);
    let environment = project.read("ran");
    assert!(environment.contains("MAKEFLAGS=-j3") && !environment.contains("CFLAGS"), "{environment}");
    project.install("demo").exits(0).says("already installed");

    fs::remove_dir_all(project.lab.path("env")).unwrap();
    let again = project.install("demo --offline").exits(0);
    assert!(!again.stderr.contains("will be built"), "{}", again.stderr);
    assert_eq!(project.runs(), 1);
    project.forget();
    assert_eq!(project.answer(), "42");
    project.ok("verify --python env");
    project.lab.pip("check");
}

#[test]
fn a_changed_patch_or_compiler_is_another_build() {
    let project = Project::new();
    project.spec("patches = ['more.patch']");
    let patch = |old: &str, new: &str| {
        let text = format!("--- a/helper.c\n+++ b/helper.c\n@@ -1 +1 @@\n-int helper(void) {{ return {old}; }}\n");
        let text = format!("{text}+int helper(void) {{ return {new}; }}\n");
        project.lab.write("spec/more.patch", text.replace('\n', "\r\n"));
    };
    for (value, answer) in [("50", "52"), ("60", "62")] {
        patch("40", value);
        project.install("demo --upgrade").exits(0);
        assert_eq!(project.answer(), answer);
    }
    let other = project.lab.script("other/c++", r#"exec c++ "$@""#);
    project.install("demo --upgrade").env("CXX", other).env("CC", "cc").exits(0);
    assert_eq!(project.runs(), 3);

    patch("41", "70");
    project.lab.untouched(&mut project.install("demo --upgrade"), 1).says("more.patch does not apply");
}

#[test]
fn a_failure_shows_the_first_error_and_the_next_run_goes_on() {
    let project = Project::new();
    project.lab.venv(false);
    project.lab.write("hook", "echo noise; echo 'int f(void) { return absent; }' > bad.c; $CC -c bad.c; seq 99; false");
    let ran = project.lab.untouched(&mut project.install("demo"), 1);
    ran.says("bad.c:1").says("absent");
    assert!(!ran.stderr.contains("noise"), "{}", ran.stderr);
    let log = ran.stderr.lines().find_map(|line| line.strip_prefix("hint: the whole log is ")).unwrap();
    assert!(fs::read_to_string(log).unwrap().contains("\nnoise\n"));

    project.lab.write("hook", "");
    project.install("demo").exits(0).says("Resuming the build");
    assert_eq!((project.runs(), project.answer().as_str()), (1, "42"));
}

#[test]
fn a_mended_layout_compiles_nothing_again() {
    let project = Project::new();
    project.edit_spec(r#"into = "demo""#, r#"into = "elsewhere""#);
    let ran = project.mlpkg("build demo --spec spec").exits(1);
    assert!(!ran.says("failed its load check").stderr.contains("--no-deps"), "{}", ran.stderr);
    project.spec("");
    project.install("demo").exits(0);
    assert_eq!(project.runs(), 1);
    let left = walkdir::WalkDir::new(&project.temporary).into_iter().flatten();
    assert!(!left.into_iter().any(|entry| entry.file_name() == "demo.c"), "the build's folder goes once it has passed");
}

#[test]
fn a_patch_may_change_one_file_twice() {
    let project = Project::new();
    project.spec("patches = ['twice.patch']");
    let section = |old, new| {
        let line = |value| format!("int helper(void) {{ return {value}; }}");
        format!("--- a/helper.c\n+++ b/helper.c\n@@ -1 +1 @@\n-{}\n+{}\n", line(old), line(new))
    };
    project.lab.write("spec/twice.patch", section(40, 50) + &section(50, 60));
    project.install("demo").exits(0);
    assert_eq!(project.answer(), "62");
}

#[test]
fn an_extension_module_ties_the_wheel_to_its_python() {
    let project = Project::new();
    project.lab.write("demo-1.0/module.c", "void PyInit_libdemo(void) {}");
    project.pack();
    project.spec("env = { EXTRA = 'module.c' }");
    project.install("demo").exits(1).says("nothing tells for which Python");
    project.spec("env = { EXTRA = 'module.c', PYTHON = '{python}' }");
    let written = project.ok("build demo --spec spec --json").json();
    assert!(written["file"].as_str().unwrap().contains("-cp3"), "{written}");
    project.lab.publish(&format!("spec {}", written["file"].as_str().unwrap()));
    project.ok("build --matrix demo+cpu").says("Every variant");
    project.ok("build --matrix demo+cpu --python 3.99").says("demo@1.0+cpu");
    project.mlpkg("build --matrix demo@9").exits(3).says("the versions are 1.0");
    assert_eq!(project.ok("build --matrix demo+cu115 --gpu sm61,sm90").stdout.lines().count(), 1);
}

#[test]
fn ctrl_c_stops_every_compiler_and_the_next_run_goes_on() {
    let project = Project::new();
    let lab = &project.lab;
    lab.venv(false);
    // A step's children hold the build's lock, so the next run would wait for one that is left over.
    lab.write("hook", r#"exec 3<&0; sleep 600 & rm "$0"; wait"#);
    let before = lab.snapshot();
    assert_eq!(lab.signal_when(&mut project.install("demo"), "INT", || !lab.path("hook").exists()), Some(130));
    assert_eq!(lab.snapshot(), before);
    let ran = project.install("demo").exits(0);
    assert!(!ran.says("Resuming the build").stderr.contains("Waiting"), "{}", ran.stderr);
    assert_eq!((project.runs(), project.answer().as_str()), (1, "42"));
}

#[test]
fn a_cuda_build_must_have_the_kernels_that_were_asked_for() {
    let project = Project::new();
    let nvcc = project.lab.script("cuda/bin/nvcc", "echo 'Cuda compilation tools, release 12.9, V12.9.86'");
    let gcc = project.lab.script("cuda/bin/g++", "echo 12.2");
    let install = |sms: &[u32]| {
        let entries: Vec<_> = sms.iter().map(|sm| (SASS, *sm, 0)).collect();
        let code = if sms.is_empty() { Vec::new() } else { fatbin::container(&entries) };
        fatbin::compile(&project.lab.path("demo-1.0"), "libunused.so", "", &code, &[]);
        project.pack();
        project.spec("env = { EXTRA = 'source.c', FOR = '{sms} {capabilities}' }");
        let mut command = project.install("demo+sm61-sm120");
        command.env("CUDACXX", &nvcc).env("CXX", &gcc).env("CC", "cc");
        command
    };
    install(&[]).exits(1).says("it has no GPU code");
    install(&[75, 120]).exits(1).says("no kernels for sm_61");
    install(&[61, 120]).exits(0).says("Installed demo 1.0+cu129-sm61-sm120").says("sm_61 will run the sm_61 code");
    assert!(project.read("ran").contains("FOR=61,120 6.1;12.0"));
}

#[test]
fn a_doomed_build_fetches_nothing() {
    let project = Project::new();
    project.spec("cmake = '>=99'\ndisk-gb = 1000000\nprograms = ['no-such-tool']");
    let nvcc = project.lab.script("cuda/bin/nvcc", "echo 'Cuda compilation tools, release 13.0, V13.0.48'");
    let gcc = project.lab.script("cuda/bin/g++", "echo 16.1");
    let mut install = project.install_creating("demo --gpu sm61 --driver 535.183 --offline");
    let ran = install.env("CUDACXX", nvcc).env("CXX", gcc).exits(3);
    for cause in ["CMake >=99", "GB of disk", "no-such-tool", "cannot compile for sm_61", "gcc up to", "would not run"]
    {
        ran.says(cause);
    }
    assert!(project.server.requests("").is_empty() && !project.lab.path("env").exists());
}

#[test]
fn a_published_build_installs_without_a_compiler() {
    let project = Project::new();
    let lacking = || {
        let matrix = project.ok("build --matrix demo --registry lab --gpu sm61,sm86 --json").json();
        matrix["include"].as_array().unwrap().iter().map(|entry| entry["request"].clone()).collect::<Vec<_>>()
    };
    project.lab.publish("spec");
    assert_eq!(lacking(), ["demo@1.0+cpu", "demo@1.0+cuda-sm61", "demo@1.0+cuda-sm86"]);
    let written = project.ok("build demo@1.0+cpu --out dist --json").json();
    project.lab.publish(written["file"].as_str().unwrap());
    assert_eq!(lacking(), ["demo@1.0+cuda-sm61", "demo@1.0+cuda-sm86"]);

    project.forget();
    let ran = project.mlpkg("install demo --python env --create --json").env("CXX", "absent").exits(0).json();
    assert_eq!([&ran["packages"][0]["action"], &ran["packages"][0]["built"]], [&json!("binary"), &json!(false)]);
    assert_eq!((project.runs(), project.answer().as_str()), (1, "42"));

    // It is an ordinary wheel too.
    project.lab.pip("uninstall -y demo");
    project.lab.pip(&format!("install {}", written["file"].as_str().unwrap()));
    assert_eq!(project.answer(), "42");
}

#[test]
fn a_changed_recipe_in_a_registry_is_not_run() {
    let project = Project::new();
    project.lab.publish("spec");
    for record in project.lab.files("reg/targets/packages") {
        fs::write(&record, fs::read_to_string(&record).unwrap().replace("compile.sh", "compyle.sh")).unwrap();
    }
    project.mlpkg("install demo --python env --create").exits(4);
    assert_eq!(project.runs(), 0);
}

#[test]
fn a_package_without_a_binding_is_tried_where_it_was_not_built() {
    let project = Project::new();
    project.lab.write("demo-1.0/main.c", "int answer(void);\nint main(int n, char **_) { return answer() != 41 + n; }");
    project.lab.write("hook", "echo '$CC main.c -L. -ldemo -Wl,-rpath,$PWD $LDFLAGS -o tool' >> compile.sh");
    project.pack();
    project.spec("smoke-commands = [['touch', '{prefix}/junk'], ['{prefix}/bin/tool', 'wrong']]");
    project.edit_spec("[python]\nimports = [\"demo\"]", "");
    project.edit_spec(r#"{ from = ["demo"] }"#, r#"{ from = ["tool"], into = "bin" }"#);
    project.edit_spec(r#"into = "demo""#, r#"into = "lib""#);
    project.mlpkg("build demo --spec spec").exits(1).says("fails its smoke test");
    project.edit_spec(", 'wrong'", "");
    let written = project.ok("build demo --spec spec --json").json();
    assert_eq!(project.runs(), 1, "a mended smoke test compiles nothing again");
    project.lab.publish(written["file"].as_str().unwrap());
    let refusal = project.mlpkg("install demo --python env --create").exits(3);
    project.lab.paste(refusal.says("no Python binding"), "mlpkg info");
    project.lab.paste(&project.mlpkg("install demo --prefix sdk").exits(3), "mlpkg info");

    project.forget();
    let archive = fs::File::open(project.lab.path(written["file"].as_str().unwrap())).unwrap();
    tar::Archive::new(zstd::Decoder::new(archive).unwrap()).unpack(project.lab.path("sdk")).unwrap();
    project.lab.command("sdk/bin/tool").exits(0);
    assert!(!project.lab.path("sdk/junk").exists());
}
