//! `inspect`.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    path::Path,
};

use mlpkg_index::{Context, Error, Result, cuda::Quorum, text};
use mlpkg_inspect::{Depth, Elf, Wheel};
use serde::Serialize;
use serde_json::json;

use crate::terminal::{Terminal, facts};

pub(super) fn inspect(path: &Path, terminal: &Terminal) -> Result<()> {
    let read = || {
        let mut file = BufReader::new(File::open(path)?);
        if file.fill_buf()?.starts_with(b"PK") {
            return show_wheel(&Wheel::read(file)?, terminal);
        }
        let elf = Elf::read(file, Depth::Kernels)?.ok_or_else(|| {
            Error::failed("it is neither an ELF file nor a wheel")
                .hint("give a Linux library or program, or a .whl file")
        })?;
        terminal.result(&elf, || describe(&elf))
    };
    read().context(|| format!("cannot inspect {}", path.display()))
}

fn show_wheel(wheel: &Wheel, terminal: &Terminal) -> Result<()> {
    #[derive(Serialize)]
    struct Member<'a> {
        path: &'a str,
        #[serde(flatten)]
        elf: &'a Elf,
    }
    let (metadata, sum) = (&wheel.metadata, mlpkg_inspect::summarize(&wheel.binaries));
    let files: Vec<_> = wheel.binaries.iter().map(|(path, elf)| Member { path, elf }).collect();
    let report = json!({
        "format": "wheel", "name": metadata.name, "version": metadata.version,
        "needs": sum.needs, "glibc": sum.glibc, "glibcxx": sum.glibcxx, "files": files,
    });
    terminal.result(&report, || {
        let mut lines = vec![format!("{} {}", metadata.name, metadata.version)];
        lines.push(match &wheel.binaries[..] {
            [] => "It holds no ELF file.".to_owned(),
            _ => format!("Needs from outside: {}", text::list(&sum.needs)),
        });
        for (path, elf) in &wheel.binaries {
            lines.push(format!("\n{path}"));
            lines.extend(describe(elf).iter().map(|line| format!("  {line}")));
        }
        lines
    })
}

fn describe(elf: &Elf) -> Vec<String> {
    let floors = [("GLIBC", &elf.glibc), ("GLIBCXX", &elf.glibcxx), ("CXXABI", &elf.cxxabi)];
    let floors = floors.iter().filter_map(|(name, floor)| Some(format!("{name}_{}", floor.as_ref()?)));
    let kernels = match elf.kernels.count() {
        0 => "none".to_owned(),
        count => format!("{} ({count} fatbins)", elf.kernels.describe(Quorum::NearlyAll)),
    };
    facts([
        ("format", Some(elf.arch.as_ref().map_or_else(|| "ELF".to_owned(), |arch| format!("ELF, {arch}")))),
        ("soname", elf.soname.clone()),
        ("needs", Some(text::list(&elf.needs))),
        ("RPATH", Some(elf.rpath.join(":"))),
        ("RUNPATH", Some(elf.runpath.join(":"))),
        ("floors", Some(text::list(floors))),
        ("CUDA code", Some(kernels)),
        ("PTX ISA", elf.kernels.ptx_isa().map(ToString::to_string)),
        ("OpenCL", elf.uses_opencl.then(|| "yes".to_owned())),
    ])
}
