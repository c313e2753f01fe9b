//! The user's indexes count as in pip or uv, whichever they were set for.

use std::{fs, process::Command};

use mlpkg_index::Sha256;

use crate::support::{
    Exits, Lab,
    server::{Reply, Server},
    wheel::Wheel,
};

struct Site {
    lab: Lab,
    server: Server,
}

impl Site {
    /// `main` has `plain` 2, `extra` has 1, and `other` has 3. Each also has a file under the registry's name `own`.
    fn new() -> Self {
        let lab = Lab::new();
        lab.venv(false);
        lab.publish(&Wheel::new("own", "1").save(&lab, "built"));
        let site = Self { server: Server::start(lab.path("www"), |_, _| Reply::Normal), lab };
        for (index, version) in [("main", "2"), ("extra", "1"), ("other", "3")] {
            site.add(index, "plain", Wheel::new("plain", version).requires("own"));
            site.add(index, "own", Wheel::new("own", "9"));
        }
        site
    }

    fn add(&self, index: &str, name: &str, wheel: Wheel) {
        let folder = format!("www/{index}/{name}");
        let path = wheel.save(&self.lab, &folder);
        let hash = Sha256::of(fs::read(self.lab.path(&path)).unwrap());
        let file = path.rsplit('/').next().unwrap();
        let page = fs::read_to_string(self.lab.path(&folder).join("index.html")).unwrap_or_default();
        let link = format!("<a href='{}?from=page#sha256={hash}'>{file}</a>", file.replace('+', "%2b"));
        self.lab.write(format!("{folder}/index.html"), page + &link);
    }

    /// Each of `settings` is a file or a variable. `URL` stands for the server.
    fn mlpkg(&self, line: &str, settings: &[(&str, &str)]) -> Command {
        let fill = |text: &str| text.replace("URL", &self.server.url);
        let mut command = self.lab.mlpkg(&fill(line));
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("PIP_") || name.starts_with("UV_")) {
            command.env_remove(name);
        }
        for name in ["PIP_NO_INDEX", "PIP_FIND_LINKS", "UV_NO_CONFIG"] {
            command.env_remove(name);
        }
        // A row that is read wrongly finds an empty index, and not the public one.
        self.lab.write("etc/pip.conf", fill("[global]\nindex-url = URL/none"));
        command.env("HOME", self.lab.path("user")).env("XDG_CONFIG_HOME", self.lab.path("user/config"));
        command.env("MLPKG_SYSROOT", self.lab.path("")).env_remove("XDG_CONFIG_DIRS");
        for (name, text) in settings {
            if name.contains('.') {
                self.lab.write(name, fill(text));
            } else {
                command.env(name, fill(text));
            }
        }
        command
    }
}

#[test]
fn each_setting_counts_as_in_its_own_program() {
    const USER: &str = "user/config/pip/pip.conf";
    const MAIN: (&str, &str) = ("PIP_INDEX_URL", "URL/main");
    type Variables<'a> = &'a [(&'a str, &'a str)];
    let rows: [(&str, Variables<'_>, u8); 14] = [
        ("", &[(USER, "[global]\nindex-url = URL/main\nquiet = 1")], 2),
        ("", &[(USER, "[global]\nindex-url = URL/other"), ("env/pip.conf", "[global]\nindex_url = URL/main")], 2),
        ("", &[(USER, "\u{feff}[install]\r\nindex-url = URL/main\r\n[global]\r\nindex-url = URL/other")], 2),
        ("", &[(USER, "[install]\nindex-url = URL/other"), MAIN], 2),
        // pip takes the best version of all indexes.
        ("", &[MAIN, ("PIP_EXTRA_INDEX_URL", "URL/extra")], 2),
        ("", &[MAIN, ("PIP_EXTRA_INDEX_URL", "URL/extra URL/other")], 3),
        ("-i URL/extra", &[MAIN], 1),
        ("-f www/other/plain -f www/other/own", &[MAIN], 3),
        ("-r wanted.txt", &[("wanted.txt", "-i URL/main\n--extra-index-url URL/extra")], 2),
        (
            "",
            &[MAIN, ("PIP_FIND_LINKS", "www/extra/plain"), ("PIP_CONSTRAINT", "caps.txt"), ("caps.txt", "plain<2")],
            1,
        ),
        ("", &[MAIN, ("PIP_REQUIRE_VIRTUALENV", "1"), ("PIP_USER", "1"), ("PIP_NO_DEPS", "1")], 2),
        // uv takes the first index that has the name.
        ("", &[("UV_DEFAULT_INDEX", "URL/main"), ("UV_INDEX", "URL/extra")], 1),
        ("", &[MAIN, ("uv.toml", "[[index]]\nname = 'team'\nurl = 'URL/extra'")], 1),
        (
            "",
            &[
                MAIN,
                ("pyproject.toml", "[tool.uv]\nindex-strategy = 'unsafe-best-match'\nextra-index-url = ['URL/extra']"),
            ],
            2,
        ),
    ];
    let site = Site::new();
    for (options, settings, version) in rows {
        let ran = site.mlpkg(&format!("install plain --python env --dry-run {options}"), settings).exits(0);
        assert!(ran.stdout.contains(&format!("+ plain {version}\n")), "{options} {settings:?}:\n{}", ran.stdout);
        ran.says("own 1+cpu");
        for (file, _) in settings.iter().filter(|(name, _)| name.contains('.')) {
            fs::remove_file(site.lab.path(file)).unwrap();
        }
    }
}

#[test]
fn pips_proxy_is_used_and_its_other_settings_do_not_leak() {
    let site = Site::new();
    let settings = [
        ("PIP_INDEX_URL", "http://127.0.0.1:1/main"),
        ("PIP_PROXY", "URL"),
        ("NO_PROXY", ""),
        ("no_proxy", ""),
        ("PIP_REQUIRE_VIRTUALENV", "1"),
        ("PIP_USER", "1"),
        ("PIP_NO_DEPS", "1"),
    ];
    site.mlpkg("install plain --python env", &settings).exits(0);
    assert_eq!(site.lab.installed(), ["own-1", "plain-2"]);
    site.mlpkg("mirror usb plain --keys site", &settings).exits(0).says("plain-2-py3-none-any.whl");
}

#[test]
fn a_lock_names_the_index_of_each_file() {
    let site = Site::new();
    site.add("extra", "plain", Wheel::new("plain", "1.1+local"));
    site.lab.write("mlpkg.toml", "packages = ['plain']");
    let settings = [("UV_INDEX", "team=URL/extra")];
    site.mlpkg("lock", &settings).exits(0);
    let text = site.lab.read("mlpkg.lock");
    assert!(text.contains(r#"index = "team""#) && !text.contains("127.0.0.1"), "{text}");
    site.lab.ok("cache clean");
    site.mlpkg("sync --python env", &[]).exits(1).says("the index `team`");
    site.mlpkg("sync --python env", &settings).exits(0);
    assert_eq!(site.lab.installed(), ["plain-1.1+local"]);
}

#[test]
fn a_lock_follows_the_macos_version_and_free_threading() {
    let site = Site::new();
    let tags = [
        "cp313-cp313-macosx_11_0_arm64",
        "cp313-cp313-macosx_15_0_arm64",
        "cp313-cp313-manylinux2014_x86_64.manylinux_2_17_x86_64",
        "cp313-cp313t-manylinux2014_x86_64.manylinux_2_17_x86_64",
    ];
    for tag in tags {
        site.add("main", "native", Wheel::new("native", "1").tag(tag));
    }
    let hosts = [
        "os = 'macos', arch = 'aarch64', macos = '12.0'",
        "os = 'macos', arch = 'aarch64', macos = '15.1'",
        "os = 'linux', arch = 'x86_64'",
        "os = 'linux', arch = 'x86_64', python_abi = 'cp313t'",
    ];
    for (host, tag) in hosts.into_iter().zip(tags) {
        site.lab.write("mlpkg.toml", format!("packages = ['native']\npython = '3.13'\nhosts.far = {{ {host} }}"));
        site.mlpkg("lock --upgrade", &[("PIP_INDEX_URL", "URL/main")]).exits(0);
        assert!(site.lab.read("mlpkg.lock").contains(tag), "{host}:\n{}", site.lab.read("mlpkg.lock"));
    }
}
