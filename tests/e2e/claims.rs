//! mlpkg claims no more than it has checked, and damage to one package concerns that package alone.

use std::fs;

use crate::support::{
    Exits, Lab,
    project::Project,
    server::{Reply, Server},
    wheel::Wheel,
};

/// `demo` needs `plain` from pip's index, which needs `leaf`.
fn lab() -> Lab {
    let lab = Lab::new();
    lab.venv(false);
    Wheel::new("plain", "1").requires("leaf").file("plain/__init__.py", "from leaf import VERSION").save(&lab, "pypi");
    Wheel::new("leaf", "1").save(&lab, "pypi");
    let wheels = [
        Wheel::new("demo", "1").requires("plain>=1").file("demo/__init__.py", "from plain import VERSION"),
        Wheel::new("other", "1"),
    ];
    lab.publish(&wheels.map(|wheel| wheel.save(&lab, ".")).join(" "));
    lab
}

#[test]
fn a_damaged_receipt_concerns_its_own_package() {
    let lab = lab();
    lab.ok("install demo --python env");
    lab.write(lab.site().join("demo-1.dist-info/mlpkg.json"), "");
    lab.ok("install other --python env");
    lab.ok("verify other --python env");
    lab.ok("list --python env").says("other").says("demo is not listed");
    lab.mlpkg("verify --python env").exits(1).says("mlpkg.json is damaged").says("mlpkg install --reinstall");
    lab.ok("install --reinstall --python env").says("Installed demo 1");
    lab.ok("verify --python env").says("4 packages");
}

#[test]
fn a_damaged_receipt_is_no_leave_to_overwrite_a_file() {
    let lab = lab();
    lab.ok("install other --python env");
    lab.publish(&Wheel::new("other", "2").file("other/conf.py", "").save(&lab, "."));
    lab.write(lab.site().join("other/conf.py"), "mine");
    lab.write(lab.site().join("other-1.dist-info/mlpkg.json"), "");
    lab.untouched(&mut lab.mlpkg("install other@2 --reinstall --python env"), 3).says("conf.py was not put there");
}

#[test]
fn reinstall_mends_an_install_whose_files_are_all_empty() {
    let lab = lab();
    lab.ok("install demo --python env");
    let before = lab.snapshot();
    for path in lab.files(lab.site().to_str().unwrap()) {
        lab.write(path, "");
    }
    lab.untouched(&mut lab.mlpkg("install demo --python env"), 3).says("--reinstall");
    lab.untouched(&mut lab.mlpkg("uninstall demo --python env"), 3).says("--reinstall");
    lab.ok("install demo --python env --reinstall");
    assert!(lab.snapshot().keys().eq(before.keys()));
    assert_eq!(lab.python("import demo; print(demo.VERSION)"), "1");
    lab.ok("verify --python env").says("3 packages");
}

#[test]
fn reinstall_mends_a_damaged_receipt_in_a_prefix() {
    let project = Project::new();
    project.spec("[[native]]\nlibrary = ['demo']");
    let install = "install demo --spec spec --prefix env";
    project.ok(install);
    let before = project.lab.snapshot();
    project.lab.write("env/share/mlpkg/demo/receipt.json", "\0\0");
    project.ok("list --prefix env").says("demo is not listed");
    project.mlpkg("verify --prefix env").exits(1).says("mlpkg install demo --reinstall");
    project.lab.untouched(&mut project.mlpkg(install), 3).says("--reinstall");
    project.ok(&format!("{install} --reinstall"));
    assert_eq!(project.lab.snapshot(), before);
}

#[test]
fn a_wheel_of_a_later_format_is_refused() {
    let lab = lab();
    let later = |name| Wheel::new(name, "2").file("*.dist-info/WHEEL", "Wheel-Version: 2.0\nTag: py3-none-any\n");
    let line = format!("registry publish reg {} --keys keys", later("demo").save(&lab, "."));
    lab.mlpkg(&line).exits(1).says("Wheel-Version 2.0");
    // pip would refuse it too, but a lock's file never passes through pip's installer.
    lab.write("mlpkg.toml", "packages = ['other']\n[hosts]\nnode = {}");
    lab.ok("lock");
    let wheel = lab.path(later("leaf").save(&lab, "."));
    let (hash, size) = mlpkg_system::files::hash(&wheel).unwrap();
    lab.write(format!("reg/blobs/{}/{hash}", &hash.to_string()[..2]), fs::read(wheel).unwrap());
    let row = format!(
        "dependencies = [{{ name = 'leaf', version = '2', file = 'leaf-2-py3-none-any.whl', size = {size}, sha256 = '{hash}', registry = true }}"
    );
    lab.write("mlpkg.lock", lab.read("mlpkg.lock").replace("dependencies = [", &row));
    lab.untouched(&mut lab.mlpkg("sync --python env"), 1).says("Wheel-Version 2.0");
}

#[test]
fn a_dependency_in_the_user_site_is_the_one_that_is_checked() {
    let lab = lab();
    lab.write("env/pyvenv.cfg", lab.read("env/pyvenv.cfg").replace("site-packages = false", "site-packages = true"));
    let user_site = lab.path("user").join(lab.site().strip_prefix(lab.path("env")).unwrap());
    let run = |line: &str| {
        let mut command = lab.mlpkg(&format!("{line} --python env"));
        command.env("PYTHONUSERBASE", lab.path("user")).env_remove("PYTHONNOUSERSITE");
        command
    };
    lab.write(user_site.join("leaf/__init__.py"), "raise ImportError('the copy of the user')");
    lab.untouched(&mut run("install demo"), 1).says("the copy of the user");
    fs::rename(user_site.join("leaf"), user_site.join("demo")).unwrap();
    lab.untouched(&mut run("install demo"), 1).says("`import demo` would find");
    fs::remove_dir_all(user_site.join("demo")).unwrap();

    lab.write(user_site.join("plain-0.9.dist-info/METADATA"), "Name: plain\nVersion: 0.9\n");
    lab.untouched(&mut run("install demo"), 3).says("plain>=1 is needed, and plain 0.9");
    run("install demo").env("PYTHONNOUSERSITE", "1").exits(0);
    run("verify").exits(1).says("shadows it");
}

#[test]
fn a_dependency_on_pythonpath_is_the_one_that_is_checked() {
    let lab = lab();
    lab.write("checkout/leaf.py", "raise ImportError('the checkout')");
    lab.untouched(lab.mlpkg("install demo --python env").env("PYTHONPATH", "checkout"), 1).says("the checkout");
}

#[test]
fn a_remembered_load_check_rests_on_every_file_that_it_read() {
    let lab = Lab::new();
    let flag = lab.path("flag");
    let code = format!(
        "import ctypes, os, plain\nfolder = os.path.dirname(plain.__file__)\nassert open(folder + '/data.txt').read() == 'good'\n\
         assert ctypes.CDLL(None).access(os.fsencode(folder + '/native.bin'), 0) == 0\nassert not os.path.exists({flag:?})"
    );
    lab.publish(&Wheel::new("demo", "1").requires("plain").file("demo/__init__.py", code).save(&lab, "."));
    let in_new = |damage: &dyn Fn()| {
        let _ = fs::remove_dir_all(lab.path("env"));
        lab.venv(false);
        lab.unpack(Wheel::new("plain", "1").file("plain/data.txt", "good").file("plain/native.bin", ""));
        damage();
        lab.mlpkg("install demo --python env --json")
    };
    for is_remembered in [false, true] {
        assert_eq!(in_new(&|| {}).exits(0).json()["packages"][0]["load_check_remembered"], is_remembered);
    }
    in_new(&|| lab.write(lab.site().join("plain/data.txt"), "evil")).exits(1).says("AssertionError");
    in_new(&|| fs::remove_file(lab.site().join("plain/native.bin")).unwrap()).exits(1).says("AssertionError");
    in_new(&|| lab.write(&flag, "")).exits(1).says("AssertionError");
}

#[test]
fn a_hash_is_that_of_the_file_that_is_installed() {
    let lab = lab();
    let (hash, _) = mlpkg_system::files::hash(&lab.path("other-1-py3-none-any.whl")).unwrap();
    let installed = || lab.ok("list --python env --json").json()["packages"][0]["sha256"].clone();
    lab.ok("install other --python env");
    assert_ne!(installed(), hash.to_string());
    lab.write("wanted.txt", format!("--require-hashes\nother==1 --hash=sha256:{hash}"));
    lab.ok("install -r wanted.txt --python env");
    assert_eq!(installed(), hash.to_string());
    lab.ok("install -r wanted.txt --python env").says("already installed");
    lab.write("wanted.txt", format!("other==1 --hash=sha256:{}", "0".repeat(64)));
    lab.untouched(&mut lab.mlpkg("install -r wanted.txt --python env"), 4);
}

#[test]
fn a_constraint_moves_an_installed_dependency() {
    let lab = lab();
    lab.ok("install demo --python env");
    Wheel::new("leaf", "2").save(&lab, "pypi");
    lab.write("caps.txt", "leaf>=2");
    lab.write("wanted.txt", "-c caps.txt\ndemo");
    lab.ok("install -r wanted.txt --python env").says("+ leaf 2");
}

#[test]
fn with_upstream_closed_no_tool_asks_a_server() {
    let lab = lab();
    let server = Server::start(lab.path("pypi"), |_, _| Reply::Normal);
    lab.write("mlpkg.toml", "packages = ['absent']");
    lab.write("wanted.txt", format!("--find-links {0}/links/\n--extra-index-url {0}/extra/\nabsent", server.url));
    let settings = lab.read("home/config/settings.toml");
    for (flag, setting) in [("--offline", ""), ("", "upstream = false\n")] {
        lab.write("home/config/settings.toml", format!("{setting}{settings}"));
        // With no uv on PATH, these would have pip fetch it.
        for line in ["lock", "hook pip --project pypi", "install -r wanted.txt --python env"] {
            let mut command = lab.mlpkg(&format!("{line} {flag}"));
            command.env("PATH", lab.path("env/bin")).env_remove("PIP_NO_INDEX");
            command.env("PIP_INDEX_URL", format!("{}/simple/", server.url)).exits(1);
        }
    }
    assert_eq!(server.requests(""), [0; 0]);
    assert!(!lab.path("pypi/uv.toml").exists());
}

#[test]
fn a_server_cannot_pass_off_another_registry_of_the_same_keys() {
    let lab = lab();
    lab.ok("search demo");
    lab.ok("registry init staging --keys keys");
    for _ in 0..3 {
        lab.ok("registry refresh staging --keys keys");
    }
    fs::remove_dir_all(lab.path("reg")).and_then(|()| fs::rename(lab.path("staging"), lab.path("reg"))).unwrap();
    lab.mlpkg("search demo").exits(4).says("serves another registry");
}
