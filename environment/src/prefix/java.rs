//! Jars in a prefix. Each package has a folder of its own, which is its whole classpath.

use std::{
    env,
    path::{Path, PathBuf},
    process::Command,
};

use fs_err as fs;
use mlpkg_index::{Accelerator, Context, Java, Result};
use mlpkg_sources::cache::Tree;
use mlpkg_system::{files::env_path, process};

use crate::{ResolvedPackage, folder::Trial, load_check::TIME_LIMIT, sdk::Interface};

/// `trees` hold one jar each.
pub(super) fn lay_out(resolved: &ResolvedPackage, trees: &[Tree]) -> Result<(Tree, Interface)> {
    let mut tree = Tree::empty();
    let mut jars = Vec::new();
    for (artifact, own) in resolved.artifacts().iter().zip(trees) {
        let path: mlpkg_index::RelativePath =
            format!("share/java/{}/{}", resolved.name, artifact.file.file_name()).parse()?;
        tree.files.extend(own.files.values().map(|file| (path.clone(), *file)));
        jars.push(path);
    }
    Ok((tree, Interface { jars, ..Interface::default() }))
}

/// The folder of `javac` and `java`.
pub(super) fn jdk() -> Option<PathBuf> {
    let in_home = env_path("JAVA_HOME").and_then(|home| which::which(home.join("bin/javac")).ok());
    Some(in_home.or_else(|| which::which("javac").ok())?.parent()?.to_owned())
}

/// Compiles and runs the smoke test. Tells whether that used the GPU.
pub(super) fn load(jdk: &Path, java: &Java, interface: &Interface, trial: Trial<'_>) -> Result<bool> {
    let (Some(source), Some(first)) = (&java.smoke_test, interface.jars.first()) else { return Ok(false) };
    let scratch = tempfile::tempdir()?;
    fs::write(scratch.path().join("Smoke.java"), source)?;
    let classpath = env::join_paths([trial.stage.join(first).with_file_name("*"), ".".into()])?;
    let run =
        |command: &mut Command| process::run(command.current_dir(scratch.path()), Some(TIME_LIMIT), || {})?.success();
    run(Command::new(jdk.join("javac"))
        .args(["-encoding", "UTF-8", "-proc:none", "-cp"])
        .arg(&classpath)
        .arg("Smoke.java"))
    .context(|| "its smoke test does not compile")?;
    let mut command = Command::new(jdk.join("java"));
    // Libraries are unpacked under the user's home, where a failed check is to leave nothing.
    command.args(["-Dfile.encoding=UTF-8", "-Dstderr.encoding=UTF-8", "-Duser.home=.", "-cp"]).arg(&classpath);
    let accelerator = trial.gpu.unwrap_or(Accelerator::Cpu).to_string().to_lowercase();
    run(command.args(["Smoke", &accelerator])).context(|| "it fails in Java")?;
    Ok(trial.gpu.is_some())
}
