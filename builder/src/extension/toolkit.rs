//! Lays out a CUDA toolkit for one build: the real headers, the framework's own libraries, and an nvcc that compiles
//! for the wanted GPUs alone.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use fs_err as fs;
use mlpkg_index::{Error, Result};
use mlpkg_system::{
    access::set_mode,
    copy,
    files::{self, file_name},
};

use crate::{
    job::{FrameworkFiles, Job},
    tools::Tools,
    workspace::Workspace,
};

/// `tools` then has that toolkit in place of the real one.
pub(crate) fn wrap(
    job: &Job,
    tools: &mut Tools,
    framework: Option<&FrameworkFiles>,
    workspace: &Workspace,
) -> Result<()> {
    let (Some(real), Some(nvcc), Some(python)) = (tools.cuda_root(), &tools.nvcc, &tools.python) else {
        return Err(Error::failed("`wraps-nvcc` is for a CUDA build that runs Python"));
    };
    let root = workspace.emptied("cuda")?;
    let wrapper = root.join("bin/nvcc");
    let script = format!("#!{} -IS\n{}", python.executable.display(), include_str!("scripts/nvcc.py"));
    files::write_atomically(&wrapper, script.as_bytes())?;
    set_mode(&wrapper, 0o755)?;
    let sms = Vec::from_iter(job.variant.sms.iter().map(|sm| sm.number()));
    fs::write(root.join("bin/nvcc.json"), serde_json::json!({"nvcc": nvcc, "sms": sms}).to_string())?;
    copy::link(&real.join("include"), &root.join("include"))?;

    let of_framework = framework.map_or(&[][..], |framework| &framework.nvidia_libraries);
    let mut libraries = BTreeMap::<String, PathBuf>::new();
    // Debian's toolkit has the root /usr, where the linker looks anyway.
    if real != Path::new("/usr") {
        for name in ["lib", "lib64"] {
            let entries = fs::read_dir(real.join(name)).into_iter().flatten().flatten().map(|entry| entry.path());
            libraries.extend(entries.map(|path| (file_name(&path).to_owned(), path)));
        }
    }
    // NVIDIA's wheels lack the names without a version, which the linker asks for.
    for path in libraries.values().cloned().chain(of_framework.iter().cloned()).collect::<Vec<_>>() {
        if let Some((stem, _)) = file_name(&path).split_once(".so.") {
            libraries.insert(format!("{stem}.so"), path.clone());
        }
    }
    fs::create_dir(root.join("lib64"))?;
    for (name, path) in libraries {
        copy::link(&path, &root.join("lib64").join(name))?;
    }
    let headers = BTreeSet::from_iter(of_framework.iter().map(|path| files::parent(path).with_file_name("include")));
    tools.more_headers = headers.into_iter().filter(|folder| folder.is_dir()).collect();
    tools.nvcc = Some(wrapper);
    Ok(())
}
