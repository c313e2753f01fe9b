//! Finds the compilers and tools of this machine, for the resolver to judge.

use std::{
    env::consts,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use mlpkg_index::{Compiler, CompilerFamily, Dotted, Nvcc, Package, Result, Toolchain, cuda::CudaVersion};
use mlpkg_system::{
    clients,
    files::{Canonical, env_path},
    network, process,
    python::Interpreter,
};

use crate::{builder::Builder, workspace};

const TIME_LIMIT: Duration = Duration::from_secs(20);
/// The versioned names, as in `g++-11`, that are tried where the default compiler is too new for nvcc.
const GCC_MAJORS: std::ops::RangeInclusive<u32> = 7..=16;
const GCC_ON_CONDA_FORGE: std::ops::RangeInclusive<u32> = 11..=14;

/// The toolchain, as far as the routes of `package` care.
pub fn toolchain(builder: &Builder<'_>, package: &Package) -> Result<Toolchain> {
    Ok(builder.overrides.apply_to_toolchain(own_toolchain(builder, package)?))
}

/// The same, whatever a host file says.
pub fn own_toolchain(builder: &Builder<'_>, package: &Package) -> Result<Toolchain> {
    if package.sources.is_empty() {
        return Ok(Toolchain::default());
    }
    let (compilers, nvcc) = builder.compilers.get_or_init(|| (compilers(), nvcc())).clone();
    let programs = package.sources.iter().flat_map(|route| &route.recipe.programs).map(ToString::to_string);
    let folder = workspace::root(builder.sources)?;
    let has_python = || ["python3", "python"].iter().any(|name| which::which(name).is_ok());
    let can_fetch = !network::is_offline() && (has_python() || Interpreter::named(None).is_some());
    Ok(Toolchain {
        compilers,
        nvcc,
        only_cmake: (!can_fetch).then(|| cmake().map(|(_, version)| version).into_iter().collect()),
        missing_programs: programs.filter(|name| which::which(name).is_err()).collect(),
        free_bytes: folder.ancestors().find_map(|path| fs4::available_space(path).ok()),
        folder,
        r_sources: None,
    })
}

fn answer(program: &Path, arguments: &[&str]) -> Option<String> {
    process::run(Command::new(program).args(arguments), Some(TIME_LIMIT), || {}).ok()?.success().ok()
}

/// The version that follows `label` in `text`.
fn version_after(text: &str, label: &str) -> Option<Dotted> {
    let rest = text.split_once(label)?.1.trim_start();
    rest.split(|c: char| !c.is_ascii_digit() && c != '.').next()?.parse().ok()
}

/// A variable that names a program, by its path or by its name on `PATH`.
fn program_in(variable: &str) -> Option<Option<PathBuf>> {
    env_path(variable).map(|program| which::which(program).ok())
}

pub(crate) fn cmake() -> Option<(PathBuf, Dotted)> {
    let path = which::which("cmake").ok()?;
    let version = version_after(&answer(&path, &["--version"])?, "version")?;
    Some((path, version))
}

pub(crate) fn ninja() -> Option<PathBuf> {
    which::which("ninja").ok().filter(|path| answer(path, &["--version"]).is_some())
}

/// `CXX` names the only one to use.
fn compilers() -> Vec<Compiler> {
    if cfg!(windows) {
        return visual_studios().unwrap_or_default();
    }
    let names =
        ["c++", "g++"].map(String::from).into_iter().chain(GCC_MAJORS.rev().map(|major| format!("g++-{major}")));
    let on_path = || names.chain(["clang++".to_owned()]).filter_map(|name| which::which(name).ok()).collect();
    let mut paths: Vec<PathBuf> = program_in("CXX").map_or_else(on_path, |named| named.into_iter().collect());
    paths.dedup_by_key(|path| path.canonical().ok());
    let mut all = Vec::from_iter(paths.into_iter().filter_map(identify));
    // These are for where nvcc refuses the machine's own.
    if consts::OS == "linux" && !all.is_empty() && env_path("CXX").is_none() {
        let fetched = |major| Compiler { family: CompilerFamily::Gcc, version: Dotted::new(&[major]), path: None };
        all.extend(GCC_ON_CONDA_FORGE.rev().map(fetched));
    }
    all
}

fn identify(path: PathBuf) -> Option<Compiler> {
    let (family, version) = match answer(&path, &["--version"])? {
        banner if banner.contains("clang") => (CompilerFamily::Clang, version_after(&banner, "version")?),
        _ => (
            CompilerFamily::Gcc,
            version_after(&format!(":{}", answer(&path, &["-dumpfullversion", "-dumpversion"])?), ":")?,
        ),
    };
    Some(Compiler { family, version, path: Some(path) })
}

/// Newest first, each with its default toolset.
fn visual_studios() -> Option<Vec<Compiler>> {
    let vswhere = env_path("ProgramFiles(x86)")?.join("Microsoft Visual Studio/Installer/vswhere.exe");
    let tools = "Microsoft.VisualStudio.Component.VC.Tools.x86.x64";
    let listing =
        answer(&vswhere, &["-products", "*", "-requires", tools, "-sort", "-utf8", "-property", "installationPath"])?;
    let compiler = |folder: &str| {
        let file = Path::new(folder).join("VC/Auxiliary/Build/Microsoft.VCToolsVersion.default.txt");
        // Toolset 14.29 has the compiler 19.29.
        let toolset: Dotted = std::fs::read_to_string(file).ok()?.parse().ok()?;
        Compiler::msvc(&Dotted::new(&[19, toolset.part(1)]), folder.into()).ok()
    };
    Some(listing.lines().filter_map(compiler).collect())
}

/// The machine's own, then those that can be fetched. `CUDACXX` names the only one to use.
fn nvcc() -> Vec<Nvcc> {
    let installed = |path: PathBuf| {
        let version = version_after(&answer(&path, &["--version"])?, "release")?;
        Some(Nvcc { version: CudaVersion::new(version.part(0), version.part(1)), path: Some(path) })
    };
    if let Some(named) = program_in("CUDACXX") {
        return named.and_then(installed).into_iter().collect();
    }
    let usual = glob::glob("/usr/local/cuda*").into_iter().flatten().flatten();
    let roots = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(env_path).chain(usual);
    let in_roots = roots.map(|root| root.join("bin").join(format!("nvcc{}", consts::EXE_SUFFIX)));
    let own = which::which("nvcc").into_iter().chain(in_roots.filter(|path| path.is_file())).filter_map(installed);
    let mut all = Vec::from_iter(own);
    if consts::OS == "linux" {
        all.extend(CudaVersion::on_conda_forge().map(|version| Nvcc { version, path: None }));
    }
    if consts::ARCH == "x86_64" && clients::has_debians_apt() {
        all.push(Nvcc { version: CudaVersion::ON_DEBIAN, path: None });
    }
    all
}
