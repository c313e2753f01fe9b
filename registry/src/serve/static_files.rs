//! The registry's own files. All but three are named by their contents or version, and so never change.

use std::{path::PathBuf, sync::atomic::Ordering};

use http_body_util::BodyExt;
use hyper::{Request, header};
use mlpkg_index::{Result, Sha256};
use mlpkg_system::files::{self, Canonical};
use tower_http::services::ServeFile;

use super::{Response, Server, changing, not_found, set, tagged};
use crate::{Location, layout};

/// Each download holds a few pieces in memory, so in a crowd they are smaller.
const PIECE_SIZE: usize = 128 << 10;
const PIECE_SIZE_IN_CROWD: usize = 32 << 10;
const CROWD: usize = 256;

/// The name of this very program among the installers.
pub(super) const OWN_PROGRAM: &str = if cfg!(windows) { "mlpkg.exe" } else { "mlpkg" };

/// The layout has no other names, so nothing needs decoding, and a stray file such as a key is not served.
fn is_in_layout(path: &str) -> bool {
    let is_plain = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
    };
    let is_blob =
        || path.rsplit('/').next().and_then(|name| name.parse().ok()).is_some_and(|hash| layout::blob(hash) == path);
    path.split('/').all(is_plain) && (path.ends_with(".json") || is_blob())
}

fn is_installer(path: &str) -> bool {
    path.split_once('/').is_some_and(|(top, name)| top == layout::INSTALLERS && layout::is_installer_name(name))
}

/// A link may not lead out of the folder either.
pub(super) fn locate(server: &Server, path: &str) -> Option<PathBuf> {
    if !is_in_layout(path) && !is_installer(path) {
        return None;
    }
    let real = server.folder.join(path).canonical().ok();
    real.filter(|real| real.starts_with(&server.folder) && real.is_file())
}

pub(super) async fn serve(server: &Server, request: &Request<()>, path: &str) -> Result<Response> {
    let mut real = locate(server, path);
    // So a newcomer can always get mlpkg from its registry.
    if real.is_none() && path == format!("{}/{OWN_PROGRAM}", layout::INSTALLERS) {
        real = std::env::current_exe().ok().filter(|program| program.is_file());
    }
    let Some(real) = real else { return Ok(not_found()) };
    if [layout::TIMESTAMP, layout::ROOT, layout::PARTIAL].contains(&path) {
        let bytes = Location::Folder(server.folder.clone()).read(path, layout::MAX_DOCUMENT_SIZE)?;
        return Ok(bytes.map_or_else(not_found, |bytes| changing(request, "application/json", bytes)));
    }
    let piece = if server.open_connections.load(Ordering::Relaxed) < CROWD { PIECE_SIZE } else { PIECE_SIZE_IN_CROWD };
    let response = ServeFile::new(&real).with_buf_chunk_size(piece).try_call(request.clone()).await?;
    let mut response = response.map(BodyExt::boxed_unsync);
    if response.status().is_success() && !is_installer(path) {
        let audience = if server.token.is_some() { "private" } else { "public" };
        set(&mut response, header::CACHE_CONTROL, &format!("{audience}, max-age=31536000, immutable"));
    }
    let tag = if path.starts_with("blobs/") {
        files::file_name(path.as_ref()).to_owned()
    } else {
        Sha256::of(format!("{path} {:?}", real.metadata()?.modified()?)).to_string()
    };
    Ok(tagged(request, &tag, response))
}
