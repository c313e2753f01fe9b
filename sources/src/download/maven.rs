//! Downloads jars with the user's own Maven, so that their mirrors and credentials apply.

use std::path::Path;

use fs_err as fs;
use mlpkg_index::{Artifact, Context, Ecosystem, Origin, Purl, Result};
use mlpkg_system::clients::{self, Client, Tool};

use crate::Cache;

pub fn command() -> Result<Client> {
    let mut command = Client::new(Tool::Maven, clients::maven()?)?;
    command.args(["--batch-mode", "--quiet"]);
    Ok(command)
}

/// Maven gives its reasons on standard output. Even in batch mode, it writes colour codes to both streams.
pub fn run(command: &mut Client) -> Result<()> {
    let mut finished = command.run(|| {})?;
    let reasons = finished.stdout.split("[ERROR] To see the full stack trace").next().unwrap_or_default();
    finished.stderr = format!("{}\n{}", finished.stderr, reasons.replace("[ERROR]", "")).replace("\x1b[0m", "");
    finished.success().map(drop).context(|| "Maven failed")
}

pub(super) fn coordinates_of(artifact: &Artifact) -> Option<&Purl> {
    let Origin::Upstream(purl) = &artifact.origin else { return None };
    (purl.ecosystem == Ecosystem::Maven).then_some(purl)
}

/// The elements by which a POM names a jar. A package URL holds nothing that XML would read as markup.
pub fn elements(purl: &Purl) -> Vec<String> {
    let parts = [
        ("groupId", purl.group.as_ref()),
        ("artifactId", Some(&purl.name)),
        ("version", Some(&purl.version)),
        ("classifier", purl.qualifiers.get("classifier")),
    ];
    parts.iter().filter_map(|(tag, value)| Some(format!("<{tag}>{}</{tag}>", (*value)?))).collect()
}

/// Puts each into `folder`, named by its expected hash. Maven is slow to start, so one run takes them all.
pub(super) fn download(cache: &Cache, artifacts: &[&Artifact], folder: &Path) -> Result<()> {
    let items = artifacts.iter().filter_map(|artifact| {
        let named = elements(coordinates_of(artifact)?).concat();
        Some(format!("<artifactItem>{named}<destFileName>{}</destFileName></artifactItem>", artifact.sha256))
    });
    let pom = format!(
        "<project><modelVersion>4.0.0</modelVersion><groupId>mlpkg</groupId><artifactId>fetch</artifactId>\
         <version>1</version><build><plugins><plugin><artifactId>maven-dependency-plugin</artifactId><configuration>\
         <outputDirectory>.</outputDirectory><artifactItems>{}</artifactItems></configuration></plugin></plugins>\
         </build></project>",
        items.collect::<String>()
    );
    fs::write(folder.join("pom.xml"), pom)?;
    // Maven does not guard its local repository against a second Maven.
    let _lock = cache.lock("maven", || {})?;
    let mut command = command()?;
    command.arg("dependency:copy").current_dir(folder);
    run(&mut command).hint("check the network and Maven's settings.xml")
}
