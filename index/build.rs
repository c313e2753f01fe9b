//! Compiles every record in `catalog/` into the crate, so that adding a package needs no Rust.

use std::{env, error::Error, fs, path::Path};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=catalog");
    let mut rows = Vec::new();
    for entry in fs::read_dir(Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("catalog"))? {
        let path = entry?.path();
        if let Some(name) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".json")) {
            rows.push(format!("({name:?}, include_bytes!({path:?})),"));
        }
    }
    rows.sort();
    fs::write(Path::new(&env::var("OUT_DIR")?).join("catalog.rs"), format!("&[{}]", rows.concat()))?;
    Ok(())
}
