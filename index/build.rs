//! Compiles every file in `catalog/` into the crate, so that adding a package needs no Rust.

use std::{env, error::Error, fs, path::Path};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=catalog");
    let catalog = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("catalog");
    for (folder, list) in
        [("", "records.rs"), ("wheels", "wheels.rs"), ("exports", "exports.rs"), ("vendors", "vendors.rs")]
    {
        let mut rows = Vec::new();
        for entry in fs::read_dir(catalog.join(folder))? {
            let path = entry?.path();
            if let Some(name) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".json")) {
                rows.push(format!("({name:?}, include_bytes!({path:?})),"));
            }
        }
        rows.sort();
        fs::write(Path::new(&env::var("OUT_DIR")?).join(list), format!("&[{}]", rows.concat()))?;
    }
    Ok(())
}
