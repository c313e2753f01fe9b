//! The commands that take a newcomer to a working mlpkg that trusts this registry. They work as pasted.

use hyper::header;
use mlpkg_index::{Name, ShelfKind};
use mlpkg_system::files;
use serde_json::{Value, json};

use super::Page;
use crate::{
    layout,
    serve::static_files::{self, OWN_PROGRAM},
};

/// No shell, and no string of R, gives any of these a meaning.
pub(in crate::serve) fn is_plain(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-._:/~%[]".contains(c))
}

/// Without a slash at its end.
fn own_url(page: &Page<'_>) -> String {
    if let Some(url) = &page.server.identity.url {
        return url.trim_end_matches('/').to_owned();
    }
    let value = |name: &str| page.request.headers().get(name)?.to_str().ok().filter(|text| is_plain(text));
    let scheme = if value("x-forwarded-proto") == Some("https") { "https" } else { "http" };
    let host = value("x-forwarded-host").or_else(|| value(header::HOST.as_str()));
    format!("{scheme}://{}", host.unwrap_or("localhost"))
}

fn own_name(page: &Page<'_>) -> String {
    let of_folder = || files::file_name(&page.server.folder).parse::<Name>().ok();
    page.server.identity.name.clone().or_else(of_folder).map_or_else(|| "site".to_owned(), |name| name.to_string())
}

pub(super) fn steps(page: &Page<'_>) -> Value {
    let url = own_url(page);
    let name = own_name(page);
    let hash = page.listing.root_hash;
    let token = format!("~/.config/mlpkg/{name}-token");
    let has_token = page.server.token.is_some();
    // An IPv6 address has brackets.
    let word = |path: &str| if url.contains('[') { format!("'{url}{path}'") } else { format!("{url}{path}") };
    // The token reaches curl through a pipe, as any user can read a command line.
    let curl =
        if has_token { format!("sed 's/^/Authorization: Bearer /' {token} | curl -H @-") } else { "curl".to_owned() };
    let fetch = |path: &str, to: &str| format!("{curl} -fsS -o {to} {}", word(path));

    let is_carried =
        |program: &str| static_files::locate(page.server, &format!("{}/{program}", layout::INSTALLERS)).is_some();
    let mut install = None;
    if is_carried("mlpkg") || OWN_PROGRAM == "mlpkg" {
        let lines = [
            "mkdir -p ~/.local/bin".to_owned(),
            fetch("/installers/mlpkg", "~/.local/bin/mlpkg"),
            "chmod +x ~/.local/bin/mlpkg".to_owned(),
            r#"export PATH="$HOME/.local/bin:$PATH""#.to_owned(),
        ];
        install = Some(lines.join(" &&\n"));
    }
    let mut add = format!("mlpkg registry add {name} {} --root {name}-root.json", word(""));
    if has_token {
        add += &format!(" --token-file {token}");
    }
    let trust = [
        fetch("/root.json", &format!("{name}-root.json")),
        format!("echo '{hash}  {name}-root.json' | sha256sum -c"),
        add,
    ];

    let mut in_r = None;
    if !has_token && page.listing.contents.shelved(ShelfKind::R).any(|(file, _)| file.name == "mlpkg") {
        let lines = [
            format!(r#"install.packages("mlpkg", repos = paste0("{url}/cran/", R.version$platform))"#),
            format!(r#"download.file("{url}/root.json", "{name}-root.json", mode = "wb")"#),
            format!(r#"mlpkg::add_registry("{name}", "{url}", root = "{name}-root.json")"#),
        ];
        in_r = Some(lines.join("\n"));
    }
    let platform = match is_carried("mlpkg") {
        true => "linux x86_64".to_owned(),
        false => format!("{} {}", std::env::consts::OS, std::env::consts::ARCH),
    };
    json!({
        "url": url, "root_hash": hash, "platform": platform, "install": install, "trust": trust.join(" &&\n"), "in_r": in_r,
        "token": has_token.then(|| format!("mkdir -p ~/.config/mlpkg && (umask 077; head -n 1 > {token})")),
        "has_exe": is_carried("mlpkg.exe") || OWN_PROGRAM == "mlpkg.exe",
    })
}
