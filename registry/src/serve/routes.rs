//! Who may ask, and what each path means.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_STANDARD};
use hyper::{Method, Request, StatusCode, header};
use jiff::Timestamp;
use mlpkg_index::{Name, Result, Sha256};
use serde_json::json;

use super::{Response, Server, changing, cran, not_found, pages, plain, set, simple, static_files, whole};
use crate::layout;

/// The token comes as a bearer's, or as the password of any user, which is how pip, uv, R and browsers can send it.
fn is_allowed(server: &Server, request: &Request<()>) -> bool {
    let given = || {
        let (scheme, value) = request.headers().get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        if scheme.eq_ignore_ascii_case("bearer") {
            return Some(Sha256::of(value.trim()));
        }
        let pair = String::from_utf8(BASE64_STANDARD.decode(value.trim()).ok()?).ok()?;
        Some(Sha256::of(pair.split_once(':')?.1))
    };
    server.token.is_none() || server.token == given()
}

fn redirect(to: &str) -> Response {
    let mut response = plain(StatusCode::MOVED_PERMANENTLY, "Moved.");
    set(&mut response, header::LOCATION, to);
    response
}

pub(super) async fn answer(server: &Arc<Server>, request: &Request<()>) -> Result<Response> {
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        let mut response = plain(StatusCode::METHOD_NOT_ALLOWED, "This registry is read-only.");
        set(&mut response, header::ALLOW, "GET, HEAD");
        return Ok(response);
    }
    let path = request.uri().path().strip_prefix('/').unwrap_or_default();
    if path != "health" && !is_allowed(server, request) {
        let mut response = plain(StatusCode::UNAUTHORIZED, "This registry needs its token.");
        set(&mut response, header::WWW_AUTHENTICATE, "Basic realm=\"mlpkg\"");
        return Ok(response);
    }
    let blob = match path.split('/').collect::<Vec<_>>()[..] {
        ["metadata" | "targets" | "blobs" | layout::INSTALLERS, ..] | [layout::ROOT | layout::PARTIAL] => {
            return static_files::serve(server, request, path).await;
        }
        ["files", _, name] if name.ends_with(".metadata") => None,
        // The last part is the name that the client saves it under.
        ["files", hash, _] | ["cran", "src", "contrib", hash, _] | ["cran", _, "src", "contrib", hash, _] => {
            hash.parse().ok()
        }
        _ => None,
    };
    if let Some(hash) = blob {
        return static_files::serve(server, request, &layout::blob(hash)).await;
    }
    let server = server.clone();
    let request = request.clone();
    tokio::task::spawn_blocking(move || generate(&server, &request)).await?
}

fn generate(server: &Server, request: &Request<()>) -> Result<Response> {
    let parts: Vec<&str> = request.uri().path().split('/').skip(1).collect();
    let listing = server.listing.get();
    if parts == ["health"] {
        let expires = listing.as_ref().ok().map(|listing| listing.expires);
        let status = expires.map_or("unreadable", |expires| if expires > Timestamp::now() { "ok" } else { "expired" });
        let code = if status == "ok" { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
        return Ok(whole(code, "application/json", json!({"status": status, "expires": expires}).to_string()));
    }
    let listing = listing?;
    let name = parts.get(1).and_then(|name| name.parse::<Name>().ok());
    let page = &pages::Page { server, listing: &listing, request };
    Ok(match (&parts[..], name) {
        ([""], _) => pages::search(page)?,
        (["style.css"], _) => changing(request, "text/css; charset=utf-8", include_str!("templates/style.css")),
        (["page.js"], _) => changing(request, "text/javascript; charset=utf-8", include_str!("templates/page.js")),
        (["packages", typed], _) => pages::package(page, typed)?,
        (["files", hash, _], _) => match hash.parse() {
            Ok(hash) => simple::metadata(server, request, hash)?,
            Err(_) => not_found(),
        },
        (["simple"], _) => redirect("simple/"),
        (["simple", ""], _) => simple::projects(&listing, request)?,
        (["simple", _], Some(name)) => redirect(&format!("{name}/")),
        (["simple", typed, ""], Some(name)) if *typed != name.as_str() => redirect(&format!("../{name}/")),
        (["simple", _, ""], Some(name)) => simple::project(&listing, request, &name)?,
        (["cran", "src", "contrib", "PACKAGES"], _) => cran::index(&listing, request, None),
        (["cran", triple, "src", "contrib", "PACKAGES"], _) => cran::index(&listing, request, Some(triple)),
        (["cran", "bin", .., "PACKAGES"] | ["cran", _, "bin", .., "PACKAGES"], _) => cran::binary_index(request),
        _ => not_found(),
    })
}
