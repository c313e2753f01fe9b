//! A `pyproject.toml` as a project; `add`, `remove` and `export`.

use crate::support::{
    Exits, Lab,
    source::Source,
    wheel::{Wheel, publish_core_and_vision},
};

const PROJECT: &str = r#"[project]
name = "mine"
version = "1"
requires-python = ">=3.8"
dependencies = [
    "vision",  # the model
]

[project.optional-dependencies]
plots = ["plot"]
all = ["mine[plots]", "docs"]

[dependency-groups]
lint = ["linter"]
dev = ["tester", { include-group = "lint" }]

# Where it runs.
[tool.mlpkg.hosts]
laptop = { gpus = [] }
old = { gpus = ["sm61"], driver = 570 }
"#;

fn lab() -> Lab {
    let lab = Lab::new();
    publish_core_and_vision(&lab);
    Wheel::new("plot", "1").requires("font").save(&lab, "pypi");
    for name in ["font", "docs", "linter", "tester"] {
        Wheel::new(name, "1").save(&lab, "pypi");
    }
    lab.write("pyproject.toml", PROJECT);
    lab
}

fn installed(lab: &Lab) -> String {
    lab.installed().join(" ")
}

#[test]
fn extras_and_groups_are_locked_together_and_synced_by_choice() {
    let lab = lab();
    lab.ok("lock").says("core 1+cu126").says("core 2+cpu");
    let rows = [
        ("", "core-2+cpu linter-1 tester-1 vision-2"),
        ("--no-dev --extra plots", "core-2+cpu font-1 plot-1 vision-2"),
        ("--no-default-groups --group lint --extra all", "core-2+cpu docs-1 font-1 linter-1 plot-1 vision-2"),
        ("--no-dev --target old", "core-1+cu126 vision-1"),
    ];
    for (flags, expected) in rows {
        lab.ok(&format!("sync --python env --create {flags}"));
        assert_eq!(installed(&lab), expected, "{flags}");
    }
    lab.mlpkg("sync --python env --extra none").exits(2).says("extra all, extra plots, group dev, group lint");
    let typed = PROJECT.replace("[project]", "[Project]").replace("dependencies = [", "Dependencies = [");
    lab.write("pyproject.toml", format!("\u{feff}{typed}").replace('\n', "\r\n"));
    lab.ok("lock --check");
    lab.write("pyproject.toml", PROJECT.replace("\"linter\"", "\"docs\""));
    lab.mlpkg("sync --python env").exits(1).says("pyproject.toml has changed");

    lab.write("pyproject.toml", PROJECT.replace("\"plot\"]", "\"core==9\"]"));
    lab.mlpkg("lock").exits(3).says("`extras` and `groups`");
    lab.write("pyproject.toml", lab.read("pyproject.toml") + "[tool.mlpkg]\nextras = []\npython = 3.7\n");
    lab.mlpkg("lock").exits(2).says("needs Python >=3.8");
    lab.write("pyproject.toml", lab.read("pyproject.toml").replace("python = 3.7", ""));
    lab.ok("lock");
    lab.write("mlpkg.toml", "packages = ['core']");
    lab.mlpkg("lock").exits(2).says("has both");
}

#[test]
fn uvs_sources_and_constraints_count() {
    let lab = Lab::new();
    for name in ["cloned", "member", "tied"] {
        Wheel::new(name, "9").save(&lab, "pypi");
    }
    for version in ["1", "2"] {
        Wheel::new("held", version).save(&lab, "pypi");
    }
    Wheel::new("tied", "1").save(&lab, "private");
    Wheel::new("held", "1.5").save(&lab, "private");
    Source::new("cloned", "1").commit(&lab, "repo");
    Source::new("member", "1").save(&lab, "app/parts/one");
    lab.write(
        "app/parts/one/pyproject.toml",
        lab.read("app/parts/one/pyproject.toml") + "\n[project]\nname = 'member'\nversion = '1'\n",
    );
    let repository = url_of(&lab, "repo");
    let project = format!(
        "[project]\nname = 'mine'\nversion = '1'\ndependencies = ['cloned', 'member', 'tied', 'held']\n\
         [tool.uv]\nconstraint-dependencies = ['held<2']\nworkspace.members = ['parts/*']\n\
         [tool.uv.sources]\ncloned = {{ git = '{repository}' }}\nmember = {{ workspace = true }}\ntied = {{ index = 'own' }}\n\
         [[tool.uv.index]]\nname = 'own'\nurl = '../private'\nformat = 'flat'\nexplicit = true\n\
         [[tool.uv.index]]\nurl = '../pypi'\nformat = 'flat'\ndefault = true\n"
    );
    lab.write("app/pyproject.toml", project);
    for line in ["lock --project app", "sync --project app --python env --create"] {
        lab.mlpkg(line).env_remove("UV_NO_CONFIG").env_remove("PIP_NO_INDEX").env_remove("PIP_FIND_LINKS").exits(0);
    }
    assert_eq!(installed(&lab), "cloned-1 held-1 member-1 tied-1");
}

fn url_of(lab: &Lab, folder: &str) -> String {
    format!("file://{}", lab.path(folder).display()).replace(' ', "%20")
}

#[test]
fn add_and_remove_keep_the_rest_of_the_file() {
    let lab = lab();
    let typed = format!("\u{feff}{PROJECT}").replace('\n', "\r\n");
    lab.write("pyproject.toml", &typed);
    lab.mlpkg("add absent").exits(3);
    lab.mlpkg("remove plot").exits(2).says("mlpkg remove plot --optional plots");
    assert!(lab.read("pyproject.toml") == typed && !lab.path("mlpkg.lock").exists());

    lab.venv(false);
    lab.ok("add docs>=1 core@1 --python env");
    let added = "\"vision\",  # the model\r\n    \"docs>=1\",\r\n    \"core==1.*\",\r\n]";
    assert!(lab.read("pyproject.toml").contains(added), "{}", lab.read("pyproject.toml"));
    assert_eq!(installed(&lab), "core-1+cpu docs-1 linter-1 tester-1 vision-1");
    lab.ok("add font --optional plots --python env");
    lab.ok("remove DOCS core --python env");
    assert!(installed(&lab).contains("plot-1"));
    lab.ok("remove font --optional plots");
    assert_eq!(lab.read("pyproject.toml"), typed);

    let wheel = Wheel::new("local", "1").save(&lab, "wheels");
    lab.ok(&format!("add core+cpu {wheel} --python env")).says("+ local 1");
    let edited = lab.read("pyproject.toml");
    assert!(edited.contains("local = { path = \"./wheels/") && edited.contains("    \"core+cpu\","), "{edited}");
}

#[test]
fn add_and_remove_edit_mlpkgs_own_file() {
    let lab = lab();
    lab.write("pyproject.toml", "");
    let typed = "# Mine.\nPackages = ['vision@1']  # pinned\n";
    lab.write("mlpkg.toml", typed);
    lab.ok("add core@1+cpu vision");
    assert_eq!(lab.read("mlpkg.toml"), typed.replace("']", "', \"core@1+cpu\"]"));
    lab.ok("sync --create");
    lab.ok("add docs").says("+ docs 1");
    lab.mlpkg("add docs --dev").exits(2).says("no extras or groups");
    lab.mlpkg("add x@https://me:hunter2@127.0.0.1/x-1-py3-none-any.whl").exits(2).says("${VARIABLE}");
    lab.ok("remove core vision docs").says("- core 1+cpu");
    assert_eq!(lab.read("mlpkg.toml"), "# Mine.\nPackages = []  # pinned\n");
}

#[test]
fn pip_and_uv_install_an_export() {
    let lab = lab();
    let server = lab.serve("reg");
    lab.ok("lock");
    lab.ok("export --target old").says("core==1+cu126 \\\n    --hash=sha256:").says("its /simple/");
    lab.ok(&format!("registry add lab {} --root reg/root.json", server.url()));
    lab.ok("export --target old --extra plots --no-dev -o requirements.txt");
    lab.ok("export --target old --extra plots --no-dev -o out/pylock.toml");
    lab.venv(true);
    lab.pip("install --require-hashes -r requirements.txt");
    let expected = "core-1+cu126 font-1 plot-1 vision-1";
    assert_eq!(installed(&lab), expected);
    for file in ["requirements.txt", "out/pylock.toml"] {
        let line = format!("pip sync {file} --python env --no-cache --no-index --find-links pypi --reinstall");
        lab.command("uv").args(line.split(' ')).exits(0).says("Installed 4 packages");
        assert_eq!(installed(&lab), expected);
    }
    lab.ok("check out/pylock.toml --gpu sm61 --driver 570");
    lab.mlpkg("export -o pyproject.toml").exits(2);
}
