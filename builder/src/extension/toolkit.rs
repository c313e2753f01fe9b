//! Lays out a CUDA toolkit for one build: the real headers, the framework's own libraries, and an nvcc that compiles
//! for the wanted GPUs alone.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    process::Command,
};

use fs_err as fs;
use mlpkg_index::{Error, Result, text};
use mlpkg_system::{
    access::set_mode,
    copy,
    files::{self, file_name},
    process,
};
use regex::Regex;

use crate::{
    job::{FrameworkFiles, Job},
    tools::Tools,
    workspace::Workspace,
};

/// `tools` then has that toolkit in place of the real one.
pub(crate) fn wrap(job: &Job, tools: &mut Tools, framework: &FrameworkFiles, workspace: &Workspace) -> Result<()> {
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

    let of_framework = Vec::from_iter(framework.nvidia_libraries.values().cloned());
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
    if !root.join("lib64/stubs").exists() && real != Path::new("/usr") {
        write_driver_stub(tools, &real.join("include/cuda.h"), &root.join("lib64/stubs"))?;
    }
    let of_wheels = BTreeSet::from_iter(of_framework.iter().map(|path| files::parent(path).with_file_name("include")));
    link_missing_headers(&real.join("include"), &of_wheels, &root.join("more-headers"))?;
    tools.more_headers = Some(root.join("more-headers"));
    tools.nvcc = Some(wrapper);
    Ok(())
}

/// nvcc's own headers must be of its own version, so a wheel's only fill the gaps.
fn link_missing_headers(own: &Path, of_wheels: &BTreeSet<PathBuf>, to: &Path) -> Result<()> {
    fs::create_dir(to)?;
    for entry in of_wheels.iter().flat_map(fs::read_dir).flatten() {
        let path = entry?.path();
        let name = file_name(&path);
        if !own.join(name).exists() && !to.join(name).exists() {
            copy::link(&path, &to.join(name))?;
        }
    }
    Ok(())
}

/// PyPI's toolkit has nothing to link to in place of the driver, which this machine need not have.
fn write_driver_stub(tools: &Tools, header: &Path, folder: &Path) -> Result<()> {
    let Some(declarations) = files::if_present(fs::read_to_string(header))? else { return Ok(()) };
    let name = Regex::new(r"\bcu[A-Z]\w+").expect("the pattern is valid");
    let functions = BTreeSet::from_iter(name.find_iter(&declarations).map(|found| found.as_str()));
    let source = text::join(functions.iter().map(|name| format!("void {name}(void) {{}}\n")), "");
    files::write_atomically(&folder.join("cuda.c"), source.as_bytes())?;
    let flags = ["-x", "c", "cuda.c", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", "libcuda.so"];
    process::output(Command::new(&tools.cxx).args(flags).current_dir(folder)).map(drop)
}
