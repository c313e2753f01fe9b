//! A small C project with a Python binding, its source archive on a loopback server, and its spec.

use std::{fs, process::Command};

use tempfile::TempDir;

use super::{
    Exits, Lab, Ran,
    server::{Reply, Server},
};

/// `libhelper.so` stays out of the layout, so only relocation can bring it along.
const FILES: [(&str, &str); 5] = [
    ("VERSION", "1.0\n"),
    ("helper.c", "int helper(void) { return 40; }\n"),
    ("demo.c", "int helper(void);\nint answer(void) {\n    return helper() + 2;\n}\n"),
    (
        "demo/__init__.py",
        "import ctypes, os\nanswer = ctypes.CDLL(os.path.join(os.path.dirname(__file__), 'libdemo.so')).answer\n",
    ),
    (
        "compile.sh",
        "set -e\nmkdir -p out\n$CC -shared -fPIC helper.c -o out/libhelper.so\n\
         $CC -shared -fPIC demo.c $EXTRA -Lout -lhelper -Wl,-rpath,$PWD/out $LDFLAGS -o libdemo.so\n",
    ),
];

/// Each run of the first step adds its environment to `ran`.
const SPEC: &str = r#"format = 1
name = "demo"
summary = "A demo"
licence = "MIT"

[python]
imports = ["demo"]

[[route]]
versions = ["1.0"]
variants = ["cpu", "cuda"]
verified = true

[[build]]
minutes = 1
sources = [SOURCES]
steps = [
    { driver = "run", command = ["sh", "-c", 'env >> "$0"', "LAB/ran"] },
    { driver = "run", command = ["sh", "-c", 'test ! -e "$0" || . "$0"', "LAB/hook"] },
    { driver = "run", command = ["sh", "compile.sh"] },
]
layout = [{ from = ["demo"] }, { from = ["libdemo.so"], into = "demo" }]
built = ["libdemo.so"]
version-from = { files = ["VERSION"], find = '(\S+)' }
"#;

/// The source lies in `demo-1.0/`, its archive in `pypi/`, and the spec in `spec/`.
pub(crate) struct Project {
    pub(crate) lab: Lab,
    pub(crate) server: Server,
    /// The lab's own path is one that no build runs in.
    pub(crate) temporary: TempDir,
}

impl Project {
    pub(crate) fn new() -> Self {
        let lab = Lab::new();
        for (path, text) in &FILES {
            lab.write(format!("demo-1.0/{path}"), text);
        }
        let server = Server::start(lab.path("pypi"), |_, _| Reply::Normal);
        let project = Self { lab, server, temporary: TempDir::new().unwrap() };
        project.pack();
        project.spec("");
        project
    }

    pub(crate) fn pack(&self) {
        self.lab.command("tar").args(["-czf", "pypi/demo-1.0.tar.gz", "demo-1.0"]).exits(0);
    }

    pub(crate) fn hash(&self) -> String {
        mlpkg_system::files::hash(&self.lab.path("pypi/demo-1.0.tar.gz")).unwrap().0.to_string()
    }

    pub(crate) fn source(&self) -> String {
        format!(r#"{{ url = "{}/demo-1.0.tar.gz", sha256 = "{}" }}"#, self.server.url, self.hash())
    }

    /// Writes the spec, with `more` at its end.
    pub(crate) fn spec(&self, more: &str) {
        self.spec_with_sources(&self.source(), more);
    }

    pub(crate) fn spec_with_sources(&self, sources: &str, more: &str) {
        let text = format!("{SPEC}{more}\n").replace("SOURCES", sources);
        self.lab.write("spec/spec.toml", text.replace("LAB/", self.lab.path("").to_str().unwrap()));
    }

    pub(crate) fn edit_spec(&self, from: &str, to: &str) {
        let text = self.read("spec/spec.toml");
        assert!(text.contains(from), "no {from:?} in the spec");
        self.lab.write("spec/spec.toml", text.replace(from, to));
    }

    pub(crate) fn read(&self, path: &str) -> String {
        fs::read_to_string(self.lab.path(path)).unwrap_or_default()
    }

    /// How often a build has started from the beginning.
    pub(crate) fn runs(&self) -> usize {
        self.read("ran").lines().filter(|line| line.starts_with("PATH=")).count()
    }

    pub(crate) fn mlpkg(&self, line: &str) -> Command {
        let mut command = self.lab.mlpkg(line);
        command.env("TMPDIR", self.temporary.path());
        for name in ["MLPKG_BUILD_DIR", "CXX", "CUDACXX"] {
            command.env_remove(name);
        }
        command
    }

    /// Installs into `env`, by the spec.
    pub(crate) fn install(&self, arguments: &str) -> Command {
        if !self.lab.path("env").exists() {
            self.lab.venv(true);
        }
        self.install_creating(arguments)
    }

    /// As `install`, but leaves the making of `env` to mlpkg.
    pub(crate) fn install_creating(&self, arguments: &str) -> Command {
        self.mlpkg(&format!("install {arguments} --spec spec --python env --create"))
    }

    #[track_caller]
    pub(crate) fn ok(&self, line: &str) -> Ran {
        self.mlpkg(line).exits(0)
    }

    #[track_caller]
    pub(crate) fn answer(&self) -> String {
        self.lab.python("import demo; print(demo.answer())")
    }

    /// Removes the cache, and every build folder with it.
    pub(crate) fn forget(&self) {
        self.ok("cache clean");
        let is_build = |entry: &fs::DirEntry| entry.file_name().to_string_lossy().starts_with("mlpkg-build");
        assert!(!fs::read_dir(self.temporary.path()).unwrap().flatten().any(|entry| is_build(&entry)));
    }
}
