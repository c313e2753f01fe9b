//! A classpath. Its native libraries are unpacked as JavaCPP would, and examined together.

use std::{
    collections::{BTreeMap, BTreeSet},
    io::{BufReader, Read},
    path::{Path, PathBuf},
};

use fs_err as fs;
use mlpkg_index::{Context, Error, RelativePath, Result};
use mlpkg_inspect::{Members, is_library};
use mlpkg_sources::download::maven;
use mlpkg_system::{
    Reporter, copy,
    files::{file_name, real},
    interrupt,
};

use super::{Fault, FaultKind, advice, examiner::Examiner, files::files_under};

const MAX_CLASS_SIZE: u64 = 1 << 20;
/// A word of a classifier, and the CPU feature that it stands for.
const CPU_WORDS: [(&str, &str); 2] = [("avx2", "avx2"), ("avx512", "avx512f")];

pub(super) fn is_jar(path: &Path) -> bool {
    path.extension().is_some_and(|kind| kind.eq_ignore_ascii_case("jar"))
}

/// The jars of a classpath as `java` takes it, from either kind of system.
pub(super) fn entries(list: &str) -> Result<Vec<PathBuf>> {
    let mut jars = Vec::new();
    for entry in
        list.trim().split(if cfg!(windows) || list.contains(';') { ';' } else { ':' }).filter(|entry| !entry.is_empty())
    {
        match entry.strip_suffix('*') {
            Some(folder) => {
                jars.extend(files_under(&Path::new(".").join(folder), 1)?.into_iter().filter(|file| is_jar(file)))
            }
            None => jars.extend(Some(PathBuf::from(entry)).filter(|entry| !entry.is_dir())),
        }
    }
    if jars.is_empty() {
        return Err(Error::usage("the classpath names no jar"));
    }
    jars.into_iter().map(|jar| Ok(std::path::absolute(jar)?)).collect()
}

pub(super) fn classpath_of(reporter: &dyn Reporter, pom: &Path) -> Result<Vec<PathBuf>> {
    let scratch = tempfile::tempdir()?;
    let mut command = maven::command().hint("or give the jars with --classpath")?;
    // Maven fills these in, so that no module writes over another's.
    let file = scratch.path().join("${project.groupId}-${project.artifactId}");
    reporter.status("Asking Maven for the classpath");
    command
        .args(["dependency:build-classpath", "--file"])
        .arg(pom)
        .arg(format!("-Dmdep.outputFile={}", file.display()));
    maven::run(&mut command)
        .hint("mend the project until `mvn dependency:build-classpath` passes, or give the jars with --classpath")?;
    let mut jars = Vec::new();
    for module in files_under(scratch.path(), 1)? {
        for entry in std::env::split_paths(fs::read_to_string(module)?.trim()) {
            if is_jar(&entry) && !jars.contains(&entry) {
                jars.push(entry);
            }
        }
    }
    Ok(jars)
}

#[derive(Default)]
struct Jar {
    /// The JavaCPP that it is, or that it was made for.
    javacpp: Option<String>,
    /// A preset's `a#b` has the library `a` loaded under the name `b` too.
    aliases: Vec<(String, String)>,
}

fn unpack(path: &Path, folder: &Path) -> Result<Jar> {
    let mut zip = Members::of(BufReader::new(fs::File::open(path)?))?;
    let mut jar = Jar::default();
    let version = regex::bytes::Regex::new(r"(?m)^version=(?:\S*-)?(\d+\.\d[\d.]*)")?;
    let alias = regex::bytes::Regex::new(r"([\w+-]+)[@.\d]*#([\w+-]+)")?;
    for name in zip.names() {
        let is_version = name.starts_with("META-INF/maven/org.bytedeco/") && name.ends_with("/pom.properties");
        if is_library(file_name(name.as_ref())) {
            let to = folder.join(name.parse::<RelativePath>()?);
            copy::make_parent(&to)?;
            zip.open(&name, |member| interrupt::copy(member, fs::File::create(&to)?, |_| {}))?;
        } else if is_version || (name.contains("/presets/") && name.ends_with(".class")) {
            let mut bytes = Vec::new();
            let text = |found: &[u8]| String::from_utf8_lossy(found).into_owned();
            zip.open(&name, |member| Ok(member.take(MAX_CLASS_SIZE).read_to_end(&mut bytes)?))?;
            jar.javacpp = jar.javacpp.or(version.captures(&bytes).filter(|_| is_version).map(|found| text(&found[1])));
            jar.aliases.extend(alias.captures_iter(&bytes).map(|found| (text(&found[1]), text(&found[2]))));
        }
    }
    Ok(jar)
}

pub(super) fn examine(paths: &[PathBuf], examiner: &mut Examiner) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let first = examiner.report.faults.len();
    // Each gets a folder that is named as Java names a place in a jar.
    let folder_of = |position: usize| real(scratch.path()).join(format!("{position:05}!"));
    let mut jars = Vec::new();
    for (position, path) in paths.iter().enumerate() {
        match unpack(path, &folder_of(position)) {
            Ok(jar) => jars.push((path, jar)),
            Err(error) => {
                interrupt::check()?;
                let fix = "check its path, or delete it and download it again".to_owned();
                examiner.add(Fault { fix, ..Fault::damaged(path, error) });
            }
        }
    }
    let libraries = files_under(&real(scratch.path()), usize::MAX)?;
    for (own, other) in jars.iter().flat_map(|(_, jar)| &jar.aliases) {
        for path in libraries.iter().filter(|path| advice::stem(file_name(path)) == advice::stem(own)) {
            let _ = fs::hard_link(path, path.with_file_name(file_name(path).replacen(own, other, 1)));
        }
    }
    let folders: BTreeSet<PathBuf> = libraries.iter().filter_map(|path| Some(path.parent()?.to_owned())).collect();
    examiner.is_java = true;
    examiner.alone(&libraries, folders.into_iter().collect())?;
    examiner.is_java = false;
    for (position, path) in paths.iter().enumerate() {
        let unpacked = folder_of(position).display().to_string();
        let shown = format!("{}!", path.display());
        for Fault { file, chain, near_misses, detail, fix, .. } in &mut examiner.report.faults[first..] {
            for path in chain.iter_mut().chain(near_misses).chain([file]) {
                *path = path.to_string_lossy().replace(&unpacked, &shown).into();
            }
            for text in [detail, fix] {
                *text = text.replace(&unpacked, &shown);
            }
        }
    }
    for fault in mixed(&jars) {
        examiner.add(fault);
    }
    for (path, (_, feature)) in paths.iter().flat_map(|path| {
        CPU_WORDS
            .iter()
            .filter(|(word, _)| file_name(path).split(['-', '.']).any(|part| part == *word))
            .map(move |found| (path, found))
    }) {
        if examiner.host.lacks_cpu_feature(feature) {
            let detail = format!("{} needs a CPU with {feature}, and the host's has none", file_name(path));
            examiner.add(Fault::new(
                FaultKind::CpuFeature,
                path,
                detail,
                "take the jar of the plain classifier in its place",
            ));
        }
    }
    Ok(())
}

/// Those that differ from most. In a tie the older counts, as the newer is the one that an upgrade let in.
fn mixed(jars: &[(&PathBuf, Jar)]) -> Vec<Fault> {
    let mut by_version = BTreeMap::<&String, Vec<&PathBuf>>::new();
    for (version, path) in jars.iter().filter_map(|(path, jar)| Some((jar.javacpp.as_ref()?, *path))) {
        by_version.entry(version).or_default().push(path);
    }
    // A preset's classes and its libraries come from one build, so presets outweigh JavaCPP's own jars.
    let weight = |paths: &[&PathBuf]| {
        (paths.iter().filter(|path| !file_name(path).starts_with("javacpp-")).count(), paths.len())
    };
    let age = |version: &str| std::cmp::Reverse(version.parse::<mlpkg_index::Dotted>().ok());
    let Some((usual, others)) = by_version.iter().max_by_key(|(version, paths)| (weight(paths), age(version))) else {
        return Vec::new();
    };
    let odd = by_version
        .iter()
        .filter(|(version, _)| version != &usual)
        .flat_map(|(version, paths)| paths.iter().map(move |path| (version, path)));
    let fault = |(version, path): (_, &&PathBuf)| {
        let detail = format!(
            "{} is of JavaCPP {version}, and {} is of {usual}",
            file_name(path),
            file_name(others[others.len() - 1])
        );
        Fault::new(
            FaultKind::MixedJars,
            path,
            detail,
            format!("use its release for JavaCPP {usual}; `mvn dependency:tree` shows what brings this one"),
        )
    };
    odd.map(fault).collect()
}
