//! `inspect`.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{BufReader, Seek},
    path::Path,
};

use mlpkg_index::{Context, Error, Result, cuda::Quorum, text};
use mlpkg_inspect::{Binary, Depth, Wheel, binaries_in};
use mlpkg_system::files::file_name;
use serde::Serialize;
use serde_json::json;

use crate::terminal::{Terminal, facts};

pub(super) fn inspect(path: &Path, terminal: &Terminal) -> Result<()> {
    let read = || {
        let mut file = BufReader::new(File::open(path)?);
        if let Some(binary) = Binary::read(&mut file, Depth::Kernels)? {
            // Only PE's report has symbols, and ELF's can be millions.
            file.rewind()?;
            let binary = if matches!(binary, Binary::Pe(_)) {
                Binary::read(file, Depth::Symbols)?.unwrap_or(binary)
            } else {
                binary
            };
            return terminal.result(&binary, || describe(&binary));
        }
        let name = file_name(path).to_lowercase();
        let format = match name.rsplit('.').next().unwrap_or_default() {
            "whl" => "wheel",
            "conda" => "conda",
            kind @ ("jar" | "zip") => kind,
            "tar" | "gz" | "tgz" | "bz2" | "xz" | "zst" => "tar",
            _ => {
                return Err(Error::failed("it is neither a binary nor an archive")
                    .hint("give an ELF, PE or Mach-O file, or a wheel, jar, conda package or tarball"));
            }
        };
        let mut report = json!({"format": format});
        if format == "wheel" {
            let metadata = Wheel::metadata(&mut file)?;
            (report["name"], report["version"]) = (json!(metadata.name), json!(metadata.version));
        }
        file.rewind()?;
        show_archive(report, &binaries_in(&name, file, Depth::Kernels)?, terminal)
    };
    read().context(|| format!("cannot inspect {}", path.display()))
}

fn show_archive(mut report: serde_json::Value, binaries: &[(String, Binary)], terminal: &Terminal) -> Result<()> {
    #[derive(Serialize)]
    struct Member<'a> {
        path: &'a str,
        #[serde(flatten)]
        binary: &'a Binary,
    }
    let elves: Vec<_> = binaries.iter().filter(|(_, binary)| binary.as_elf().is_some()).cloned().collect();
    let mut sum = mlpkg_inspect::summarize(&elves);
    let base = |path: &str| file_name(path.as_ref()).to_lowercase();
    let contained: BTreeSet<_> = binaries.iter().map(|(path, _)| base(path)).collect();
    let others = binaries.iter().filter(|(_, binary)| binary.as_elf().is_none()).flat_map(|(_, binary)| binary.needs());
    sum.needs.extend(others.filter(|library| !contained.contains(&base(library))).cloned());
    let files: Vec<_> = binaries.iter().map(|(path, binary)| Member { path, binary }).collect();
    for (key, value) in [
        ("needs", json!(sum.needs)),
        ("glibc", json!(sum.glibc)),
        ("glibcxx", json!(sum.glibcxx)),
        ("files", json!(files)),
    ] {
        report[key] = value;
    }
    terminal.result(&report, || {
        let title =
            report["name"].as_str().zip(report["version"].as_str()).map(|(name, version)| format!("{name} {version}"));
        let mut lines = Vec::from_iter(title);
        lines.push(match binaries {
            [] => "It holds no library or program.".to_owned(),
            _ => format!("Needs from outside: {}", text::list(&sum.needs)),
        });
        for (path, binary) in binaries {
            lines.push(format!("\n{path}"));
            lines.extend(describe(binary).iter().map(|line| format!("  {line}")));
        }
        lines
    })
}

fn describe(binary: &Binary) -> Vec<String> {
    let (format, own) = match binary {
        Binary::Elf(elf) => {
            let floors = [("GLIBC", &elf.glibc), ("GLIBCXX", &elf.glibcxx), ("CXXABI", &elf.cxxabi)];
            let floors = floors.iter().filter_map(|(name, floor)| Some(format!("{name}_{}", floor.as_ref()?)));
            let rows = vec![
                ("soname", elf.soname.clone()),
                ("RPATH", Some(elf.rpath.join(":"))),
                ("RUNPATH", Some(elf.runpath.join(":"))),
                ("floors", Some(text::list(floors))),
                ("AMD code", Some(text::list(elf.bundles.targets()))),
                ("OpenCL", elf.uses_opencl.then(|| "yes".to_owned())),
            ];
            ("ELF", rows)
        }
        Binary::Pe(pe) => {
            let exports = Some(pe.symbols.exports.len()).filter(|count| *count > 0);
            (
                "PE",
                vec![
                    ("delayed", Some(text::list(&pe.delayed))),
                    ("exports", exports.map(|count| text::count(count, "name"))),
                ],
            )
        }
        Binary::MachO(macho) => {
            let rows = vec![
                ("weak", Some(text::list(&macho.weak_needs))),
                ("install name", macho.install_name.clone()),
                ("rpath", Some(macho.rpath.join(":"))),
                ("floors", macho.macos.as_ref().map(|version| format!("macOS {version}"))),
            ];
            ("Mach-O", rows)
        }
    };
    let kernels =
        binary.kernels().map(|kernels| format!("{} ({} fatbins)", kernels.describe(Quorum::General), kernels.count()));
    let is_packed = matches!(binary, Binary::Pe(pe) if pe.has_packed_kernels);
    let without_kernels = if is_packed { "packed, so it cannot be read" } else { "none" };
    let format = std::iter::once(format).chain(binary.arches().iter().map(|arch| arch.as_str()));
    let first = [("format", Some(text::list(format))), ("needs", Some(text::list(binary.needs())))];
    let last = [
        ("CUDA code", kernels.or_else(|| Some(without_kernels.to_owned()))),
        ("PTX ISA", binary.kernels().and_then(|kernels| Some(kernels.ptx_isa()?.to_string()))),
    ];
    facts(first.into_iter().chain(own).chain(last))
}
