//! A marked secret goes in by every way that mlpkg takes one, and comes out nowhere.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

use crate::{
    support::{
        Exits, Lab,
        fatbin::compile,
        project::Project,
        server::{Reply, Server},
        wheel::Wheel,
    },
    with_uv,
};

const SECRET: &str = "marked-s3cr3t";
/// `me:` and the secret, as a request's header spells them.
const BASIC: &str = "Basic bWU6bWFya2VkLXMzY3IzdA==";

/// Adds its variables to the file `SEEN`, and gives a ready wheel.
const BACKEND: &str = "import os, shutil
open(os.environ['SEEN'], 'a').write(f'build {os.environ}')
def build_wheel(to, *rest, **options):
    return os.path.basename(shutil.copy('source-1-py3-none-any.whl', to))";

fn write_private(lab: &Lab, path: &str, text: impl AsRef<[u8]>) {
    lab.write(path, text);
    fs::set_permissions(lab.path(path), fs::Permissions::from_mode(0o600)).unwrap();
}

/// An index with the wheel `plain`, and the sdist `source`, whose build needs `plain`. Its links are signed.
fn fill_index(lab: &Lab, index: &str) {
    lab.write("source-1/backend.py", BACKEND);
    lab.write(
        "source-1/pyproject.toml",
        "[build-system]\nrequires = ['plain']\nbuild-backend = 'backend'\nbackend-path = ['.']\n",
    );
    Wheel::new("source", "1").save(lab, "source-1");
    for name in ["plain", "source"] {
        fs::create_dir_all(lab.path(format!("{index}/{name}"))).unwrap();
    }
    Wheel::new("plain", "1").save(lab, &format!("{index}/plain"));
    lab.command("tar").args(["-czf", &format!("{index}/source/source-1.tar.gz"), "source-1"]).exits(0);
    for (name, file) in [("plain", "plain-1-py3-none-any.whl"), ("source", "source-1.tar.gz")] {
        let (hash, _) = mlpkg_system::files::hash(&lab.path(format!("{index}/{name}/{file}"))).unwrap();
        write_private(
            lab,
            &format!("{index}/{name}/index.html"),
            format!("<a href='{file}?sig={SECRET}#sha256={hash}'>{file}</a>"),
        );
    }
}

struct Watch<'a> {
    project: &'a Project,
    server: Server,
}

impl Watch<'_> {
    fn lab(&self) -> &Lab {
        &self.project.lab
    }

    /// With `HOST` and `SECRET` filled in.
    fn fill(&self, text: &str) -> String {
        text.replace("HOST", self.server.url.trim_start_matches("http://")).replace("SECRET", SECRET)
    }

    fn command(&self, line: &str, variables: &[(&str, &str)]) -> Command {
        let lab = self.lab();
        let mut command = with_uv(lab, &self.fill(line));
        // The lab's own path has a space, which LD_PRELOAD cannot hold.
        command
            .env("LD_PRELOAD", self.project.temporary.path().join("spy.so"))
            .env("TMPDIR", self.project.temporary.path());
        command.env("SPY", lab.path("arguments")).env("SEEN", lab.path("seen")).env("MLPKG_SYSROOT", lab.path("site"));
        command
            .env_remove("PIP_NO_INDEX")
            .env_remove("PIP_FIND_LINKS")
            .env("PIP_NO_CACHE_DIR", "1")
            .env("UV_NO_CACHE", "1");
        // A command that names no index of its own must not fall back on the default one.
        command.env("PIP_CONFIG_FILE", lab.path("pip.conf"));
        command.envs(variables.iter().map(|(name, value)| (name, self.fill(value))));
        command
    }

    /// `sent` is how the secret must have reached the server, which shows that it was in use.
    #[track_caller]
    fn run(&self, line: &str, variables: &[(&str, &str)], code: i32, sent: Option<&str>) {
        self.server.heads.lock().unwrap().clear();
        let ran = self.command(line, variables).exits(code);
        assert!(!ran.stdout.contains(SECRET) && !ran.stderr.contains(SECRET), "{line}:\n{}{}", ran.stdout, ran.stderr);
        if let Some(sent) = sent {
            assert!(
                self.server.heads.lock().unwrap().concat().contains(sent),
                "{line} did not send it:\n{}",
                ran.stderr
            );
        }
        for file in ["arguments", "seen", "ran"] {
            let text = String::from_utf8_lossy(&fs::read(self.lab().path(file)).unwrap_or_default()).into_owned();
            assert_eq!(text.lines().find(|line| line.contains(SECRET)), None, "{line}, in {file}");
        }
        self.assert_only_in_private_files(line);
    }

    #[track_caller]
    fn assert_only_in_private_files(&self, line: &str) {
        let is_open = |entry: &walkdir::DirEntry| entry.metadata().unwrap().permissions().mode() & 0o044 != 0;
        let tops = [&self.lab().path(""), self.project.temporary.path()].map(Path::to_owned);
        // uv chooses the modes of the index pages that it keeps, so their directory must be closed.
        let is_reached = |entry: &walkdir::DirEntry| entry.file_name() != "uv-cache" || is_open(entry);
        let entries =
            tops.iter().flat_map(|top| walkdir::WalkDir::new(top).min_depth(1).into_iter().filter_entry(is_reached));
        for entry in entries.map(Result::unwrap).filter(|entry| entry.file_type().is_file()) {
            let is_shown = is_open(&entry) || entry.path().extension() == Some("log".as_ref());
            let has_it = is_shown && String::from_utf8_lossy(&fs::read(entry.path()).unwrap()).contains(SECRET);
            assert!(!has_it, "{line} left it in {}", entry.path().display());
        }
    }

    #[track_caller]
    fn install(&self, options: &str, variables: &[(&str, &str)], sent: &str) {
        let lab = self.lab();
        let _ = fs::remove_dir_all(lab.path("env"));
        lab.venv(false);
        lab.ok("cache clean");
        write_private(lab, "wanted.txt", self.fill(&format!("{options}\ntool\nplain\nsource\n")));
        write_private(lab, "seen", "");
        self.run("install -r wanted.txt --python env -v", variables, 0, Some(sent));
        assert!(lab.read("seen").contains("build ") && lab.read("seen").contains("import "));
    }
}

fn through_pip_and_uv(watch: &Watch<'_>) {
    let lab = watch.lab();
    let token = [("TOKEN", "SECRET")];
    lab.write("www/cloned/info/refs", "");
    watch.install("--index-url http://me:${TOKEN}@HOST/simple/", &token, BASIC);
    watch.install("--extra-index-url http://HOST/${TOKEN}/", &token, SECRET);
    watch.install(
        "-f http://HOST/simple/plain/?token=SECRET\n-f http://HOST/simple/source/?token=SECRET",
        &[],
        "?token=",
    );
    watch.install("", &[("PIP_INDEX_URL", "http://me:SECRET@HOST/simple/")], BASIC);
    watch.install(
        "-i http://HOST/simple/",
        &[("http_proxy", "http://me:SECRET@HOST"), ("NO_PROXY", ""), ("no_proxy", "")],
        BASIC,
    );
    let named = [
        ("UV_INDEX", "team=http://HOST/simple/"),
        ("UV_INDEX_TEAM_USERNAME", "me"),
        ("UV_INDEX_TEAM_PASSWORD", "SECRET"),
    ];
    watch.install("", &named, BASIC);
    watch.install("", &[("UV_DEFAULT_INDEX", "http://me:SECRET@HOST/simple/")], BASIC);
    watch.install(
        "-i http://HOST/simple/\nsource @ http://me:${TOKEN}@HOST/simple/source/source-1.tar.gz",
        &token,
        BASIC,
    );
    watch.install(
        "-i http://HOST/simple/\nhttp://HOST/simple/plain/plain-1-py3-none-any.whl?token=SECRET",
        &[],
        "?token=",
    );
    for (line, code) in [
        ("-r http://me:${TOKEN}@HOST/r.txt", 2),
        ("-c http://HOST/c.txt?token=${TOKEN}", 2),
        ("absent @ http://me:SECRET@HOST/absent-1-py3-none-any.whl", 1),
        ("absent @ git+http://me:SECRET@HOST/cloned", 1),
    ] {
        write_private(lab, "wanted.txt", watch.fill(line));
        watch.run(
            "install -r wanted.txt --python env --json -v",
            &token,
            code,
            Some(if line.contains("me:") { BASIC } else { SECRET }),
        );
    }
    write_private(lab, "wanted.txt", watch.fill("-i http://HOST/${TOKEN}/\nabsent"));
    watch.run("install -r wanted.txt --python env", &token, 3, Some(SECRET));
    watch.run("install -r http://me:SECRET@HOST/r.txt --python env", &[], 1, Some(BASIC));

    lab.write("www/caps.txt", "");
    let conf = "[global]\nindex-url = http://me:SECRET@HOST/simple/\nconstraint = http://me:SECRET@HOST/caps.txt\n\
                find-links = http://HOST/simple/plain/?token=SECRET\n";
    write_private(lab, "pip.conf", watch.fill(conf));
    watch.install("", &[], BASIC);
    watch.run("hook pip --python env", &[], 0, None);
    // pip's warning of a retry names the request by its path alone.
    write_private(lab, "wanted.txt", "absent");
    write_private(
        lab,
        "closed.conf",
        watch.fill(
            "[global]\nretries = 1\nindex-url = http://HOST/none/\nfind-links = http://127.0.0.1:1/?token=SECRET",
        ),
    );
    watch.run("install -r wanted.txt --python env", &[("PIP_CONFIG_FILE", "closed.conf")], 1, None);
    for (packages, code) in [("'plain'", 0), ("'absent'", 3)] {
        lab.write("mlpkg.toml", format!("packages = [{packages}]"));
        watch.run("lock", &[], code, Some(BASIC));
    }
}

fn through_a_spec(watch: &Watch<'_>) {
    let project = watch.project;
    let lab = watch.lab();
    fs::copy(lab.path("pypi/demo-1.0.tar.gz"), lab.path("www/demo-1.0.tar.gz")).unwrap();
    lab.write("www/repo/info/refs", "");
    let archive = |url: &str| format!("{{ url = '{}', sha256 = '{}' }}", watch.fill(url), project.hash());
    let git = format!("{{ git = '{}', commit = '{}' }}", watch.fill("http://me:SECRET@HOST/repo"), "a".repeat(40));
    let rows = [
        (git, 1, BASIC),
        (archive("http://me:SECRET@HOST/absent.tar.gz?X-Amz-Signature=SECRET"), 1, BASIC),
        (archive("http://HOST/demo-1.0.tar.gz?X-Amz-Signature=SECRET"), 0, SECRET),
    ];
    // A step prints it, as one that reads the user's files might.
    write_private(lab, "hook", format!("echo {SECRET}"));
    for (source, code, sent) in rows {
        project.spec_with_sources(&source, &format!("[[native]]\nlibrary = ['demo']\nsources = [{source}]"));
        write_private(lab, "spec/spec.toml", lab.read("spec/spec.toml"));
        watch.run("install demo --spec spec --python env --prefix sdk --json", &[], code, Some(sent));
    }
    watch.run("registry publish reg spec --keys keys", &[], 2, None);
}

fn through_registries(watch: &Watch<'_>) {
    let lab = watch.lab();
    lab.command("cp").args(["-r", "reg", "www/reg"]).exits(0);
    write_private(lab, "token", SECRET);
    let rows = [
        ("http://me:SECRET@HOST/reg", 0, Some(BASIC)),
        ("http://me:SECRET@HOST/reg --site", 0, Some(BASIC)),
        ("http://HOST/reg --token-file token", 0, Some(SECRET)),
        ("http:/me:SECRET@HOST/reg", 2, None),
        ("http//me:SECRET@HOST/reg", 2, None),
        ("me:SECRET@HOST/reg", 2, None),
        ("htps://me:SECRET@HOST/reg", 2, None),
        ("http://me:1/SECRET@HOST/reg", 2, None),
        ("http://HOST/reg?token=SECRET", 2, None),
        ("reg http://me:SECRET@HOST/reg", 2, None),
    ];
    for (position, (location, code, sent)) in rows.into_iter().enumerate() {
        watch.run(&format!("registry add own{position} {location} --root reg/root.json"), &[], code, sent);
    }
    watch.run("registry list --json", &[], 0, None);
    watch.run("mirror usb --registry own0", &[], 0, Some(BASIC));
    watch.run("registry check http://me:SECRET@HOST/absent", &[], 1, Some(BASIC));

    let keys = [("AWS_ACCESS_KEY_ID", "tester"), ("AWS_SECRET_ACCESS_KEY", "SECRET"), ("AWS_SESSION_TOKEN", "SECRET")];
    watch.run("registry check s3://bucket/reg?endpoint=http://HOST", &keys, 1, Some(SECRET));
    watch.run("install tool --reinstall --python env", &keys, 0, None);
}

/// R's installer fetches a dependency of a binding, and builds it.
fn through_r(watch: &Watch<'_>) {
    let lab = watch.lab();
    lab.write("helper/R/code.R", "cat('build', Sys.getenv(), file = Sys.getenv('SEEN'), append = TRUE)\n");
    crate::r::add_to_cran(lab, "helper", "1.0");
    fs::rename(lab.path("cran"), lab.path("www/cran")).unwrap();
    let code = "cat('binding', Sys.getenv(), file = Sys.getenv('SEEN'), append = TRUE)\n";
    crate::r::add_binding(watch.project, "Imports: helper\n", code);
    write_private(lab, "seen", "");
    watch.run(
        "install demo --spec spec --r-lib library --build always",
        &[("MLPKG_R_REPOS", "http://me:SECRET@HOST/cran")],
        0,
        Some(BASIC),
    );
    assert!(lab.read("seen").contains("build ") && lab.read("seen").contains("binding "));
}

#[test]
#[ignore = "needs uv and R"]
fn a_secret_reaches_no_argument_output_build_or_open_file() {
    let project = Project::new();
    let lab = &project.lab;
    compile(project.temporary.path(), "spy.so", include_str!("../fixtures/spy.c"), &[], &[]);
    fill_index(lab, "www/simple");
    std::os::unix::fs::symlink("simple", lab.path(format!("www/{SECRET}"))).unwrap();
    let code = "import os\nopen(os.environ['SEEN'], 'a').write(f'import {os.environ}')";
    lab.publish(&Wheel::new("tool", "1").file("tool/__init__.py", code).save(lab, "."));
    // git sends its password only when it is asked to.
    let decide = |path: &str, earlier| match earlier == 0 && (path.starts_with("repo") || path.starts_with("cloned")) {
        true => Reply::Status(401),
        false => Reply::Normal,
    };
    let watch = Watch { project: &project, server: Server::start(lab.path("www"), decide) };
    lab.write("pip.conf", watch.fill("[global]\nindex-url = http://HOST/none/\n"));

    through_pip_and_uv(&watch);
    through_a_spec(&watch);
    through_r(&watch);
    through_registries(&watch);
    let arguments = String::from_utf8_lossy(&fs::read(lab.path("arguments")).unwrap()).into_owned();
    for program in ["run_pip.py", "backend.build_wheel", "compile", "git-remote-http", "INSTALL"] {
        assert!(arguments.contains(program), "{program} was not watched");
    }
}
