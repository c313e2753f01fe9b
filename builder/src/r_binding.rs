//! Compiles an R binding against a finished core. The packaging steps run here, with no `configure`, shell or Unix
//! tool, so that they are the same on Windows.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use fs_err as fs;
use mlpkg_environment::{
    r::{self, BindingCompiler, Compilation, Provide},
    sdk::Interface,
};
use mlpkg_index::{Context, Error, RSource, RStep, RelativePath, Result, Sha256};
use mlpkg_sources::{cache::Tree, fetch};
use mlpkg_system::{copy, driver_stub, files, owned, parallel};

use crate::{builder::Builder, log, workspace::Workspace};

/// The package's own ways to build its core. mlpkg's `Makevars` takes their place.
const OWN_BUILD: [&str; 12] = [
    "configure",
    "configure.win",
    "configure.ucrt",
    "cleanup",
    "cleanup.win",
    "src/Makefile",
    "src/Makefile.win",
    "src/Makevars.in",
    "src/Makevars.win.in",
    "src/Makevars.win",
    "src/Makevars.ucrt",
    "src/install.libs.R",
];
/// What an earlier try may have left in the user's own tree.
const COMPILED: [&str; 5] = ["o", "obj", "so", "dll", "dylib"];

/// Says that a binding will be compiled, and on a terminal asks whether to go on.
pub fn announce(builder: &Builder<'_>, title: &str, source: &RSource, yes: bool) -> Result<()> {
    let time = match source.minutes {
        Some(minutes @ 2..) => format!("; that takes about {minutes} minutes"),
        Some(_) => "; that takes about a minute".to_owned(),
        None => String::new(),
    };
    builder.sources.reporter.status(&format!("The R binding of {title} will be compiled{time}"));
    if !source.verified {
        builder.sources.reporter.warn(&format!(
            "the steps for the R binding of {title} are unverified: they have never been run on its real source"
        ));
    }
    builder.ask(yes)
}

impl BindingCompiler for Builder<'_> {
    fn jobs(&self) -> u32 {
        self.jobs.unwrap_or_else(parallel::cores)
    }

    fn compile(&self, compilation: &Compilation<'_>, provide: Provide<'_>) -> Result<Tree> {
        compile(compilation, self, provide)
    }
}

fn compile(job: &Compilation<'_>, builder: &Builder<'_>, provide: Provide<'_>) -> Result<Tree> {
    let title = format!("{} for R {}", job.core.resolved.title(), job.runtime.version);
    let key = Sha256::of(format!("{title}\n{}", job.runtime.home.display()));
    let workspace = Workspace::open(builder.sources, key, &title)?;
    let cache = builder.sources.cache()?;
    let top = fetch_source(job, builder, &workspace)?;
    let folder = workspace.path("source").join(&job.source.folder);
    provide(&folder.join("DESCRIPTION"), Some(&job.source.tools), &workspace.emptied("dependencies")?)?;
    let sdk = workspace.emptied("sdk")?;
    cache.place_tree(job.core_files, |path| Ok(sdk.join(path)))?;
    write_makevars(job, &folder, &top, &sdk)?;

    let library = workspace.emptied("library")?;
    let dependencies = workspace.path("dependencies");
    let libraries = [&[library.as_path(), &dependencies], job.libraries].concat();
    let cores: Vec<_> = job.interface.libraries.iter().map(|path| sdk.join(path)).collect();
    let closure = job.runtime.loader().closure(&cores);
    let stubs = driver_stub::provide(&closure, &std::env::consts::ARCH.parse()?, &workspace.emptied("driver")?)?;
    let execute = |command: &mut Command| {
        command.current_dir(&folder).envs(stubs.iter().map(|folders| ("LD_LIBRARY_PATH", folders)));
        // Errors are found by their English words.
        command.env("LANGUAGE", "en").env("MAKEFLAGS", format!("-j{}", builder.jobs()));
        log::run(command, &workspace, &builder.sources.reporter.task(&format!("Compiling {title}")))
    };
    for step in &job.source.steps {
        match step {
            RStep::Install => {
                execute(&mut job.runtime.installer(&libraries, &folder)?)?;
                cache.place_tree(job.core_files, |path| Ok(library.join(path)))?;
                let loader = library.join(format!("{0}/R/{0}", job.package));
                let old = files::if_present(fs::read(&loader))?.unwrap_or_default();
                let core = job.interface.libraries.first().map_or("", RelativePath::as_str);
                files::write_atomically(&loader, &r::preloaded(&old, core, None))?;
            }
            RStep::R { code } => {
                execute(r::script(&mut job.runtime.rscript(&libraries)?, &workspace.emptied("script")?, code)?)?
            }
            _ => change_files(step, &top, &folder)?,
        }
    }
    workspace.emptied("library")?;
    execute(&mut job.runtime.installer(&libraries, &folder)?)?;
    let installed = library.join(job.package.as_str());
    if !installed.is_dir() {
        return Err(Error::failed(format!("{} is not the R package {}", job.source.folder, job.package)));
    }
    let package = cache.store_folder(&installed)?;
    drop(workspace);
    Workspace::discard(builder.sources, key)?;
    Ok(package)
}

/// Puts the package's folder in the workspace, and returns the top of the source, which is only read.
fn fetch_source(job: &Compilation<'_>, builder: &Builder<'_>, workspace: &Workspace) -> Result<PathBuf> {
    let copy = workspace.emptied("source")?;
    let folder = &job.source.folder;
    let top = match job.own_source {
        Some(own) if job.source.sources.is_empty() => {
            let is_source = |path: &Path| !COMPILED.iter().any(|kind| path.extension() == Some(kind.as_ref()));
            copy::copy_tree(&own.join(folder), &copy.join(folder), is_source, |_, _| {})?;
            own.to_owned()
        }
        _ => fetch::source_tree(builder.sources, &job.source.sources, None, &copy).map(|()| copy.clone())?,
    };
    if !copy.join(folder).join("DESCRIPTION").is_file() {
        return Err(Error::failed(format!("its source has no {folder}/DESCRIPTION")));
    }
    Ok(top)
}

/// A binding calls the core's C functions, so it takes R's C++ ABI and none of the core's defines.
fn write_makevars(job: &Compilation<'_>, folder: &Path, top: &Path, sdk: &Path) -> Result<()> {
    for path in OWN_BUILD {
        owned::remove(&folder.join(path))?;
    }
    let for_make = |path: &Path| {
        path.to_string_lossy().replace('\\', "/").replace('$', "$$").replace('#', "\\#").replace('\'', "'\\''")
    };
    // Only the package's folder is copied from the user's own tree, and its includes may reach up from there.
    let root = for_make(sdk);
    let original = for_make(&top.join(&job.source.folder).join("src"));
    let interface = Interface { defines: Vec::new(), ..job.interface.clone() };
    let quoted = |flags: Vec<String>| flags.iter().map(|flag| format!("'{flag}'")).collect::<Vec<_>>().join(" ");
    let standard = interface.standard.map(|year| format!("CXX_STD = CXX{year}\n")).unwrap_or_default();
    // The binding lies in LIBRARY/PACKAGE/libs.
    let compile = quoted(interface.compile_flags(&root));
    let link = quoted(interface.link_flags(&root, "$$ORIGIN/../.."));
    let text = format!(
        "{standard}PKG_CPPFLAGS = {compile} -idirafter '{original}'\nPKG_CXXFLAGS = $(SHLIB_OPENMP_CXXFLAGS)\nPKG_LIBS = $(SHLIB_OPENMP_CXXFLAGS) {link}\n"
    );
    files::write_atomically(&folder.join("src/Makevars"), text.as_bytes())
}

fn change_files(step: &RStep, top: &Path, folder: &Path) -> Result<()> {
    let read = |file| Ok::<_, Error>(fs::read_to_string(folder.join(file))?.replace("\r\n", "\n"));
    match step {
        RStep::Copy { from, to } if top.join(from).exists() => {
            copy::copy_tree(&top.join(from), &folder.join(to), |_| true, |_, _| {})
        }
        RStep::Copy { from, .. } => Err(Error::failed(format!("its source has no {from}"))),
        RStep::Remove { file } => owned::remove(&folder.join(file)),
        RStep::Append { file, text } => {
            files::write_atomically(&folder.join(file), format!("{}\n{text}\n", read(file)?).as_bytes())
        }
        RStep::Edit { file, find, replace, optional } => {
            let pattern = regex::Regex::new(find).context(|| "an edit in its record is not valid")?;
            let text = read(file)?;
            if !optional && !pattern.is_match(&text) {
                return Err(Error::failed(format!("its record edits `{find}` in {file}, which has no such text")));
            }
            files::write_atomically(&folder.join(file), pattern.replace_all(&text, replace).as_bytes())
        }
        RStep::Install | RStep::R { .. } => Ok(()),
    }
}
