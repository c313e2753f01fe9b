//! Builds small wheels.

use std::{collections::BTreeMap, fs::File, io::Write, sync::Mutex};

use zip::{ZipWriter, write::SimpleFileOptions};

use super::{
    Lab,
    fatbin::{SASS, bundle, compile, container},
};

pub(crate) struct Wheel {
    stem: String,
    metadata: String,
    tag: &'static str,
    files: BTreeMap<String, Vec<u8>>,
}

impl Wheel {
    /// Its module is the name up to the first `_`, and has `VERSION`.
    pub(crate) fn new(name: &str, version: &str) -> Self {
        let metadata =
            format!("Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nSummary: The {name} library\n");
        let wheel = Self { stem: format!("{name}-{version}"), metadata, tag: "py3-none-any", files: BTreeMap::new() };
        wheel
            .file(&format!("{}/__init__.py", name.split('_').next().unwrap()), format!("VERSION = {version:?}\n"))
            .file("*.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
    }

    pub(crate) fn requires(mut self, requirement: &str) -> Self {
        self.metadata += &format!("Requires-Dist: {requirement}\n");
        self
    }

    pub(crate) fn extra(mut self, extra: &str, requirement: &str) -> Self {
        self.metadata += &format!("Provides-Extra: {extra}\n");
        self.requires(&format!("{requirement}; extra == '{extra}'"))
    }

    pub(crate) fn tag(self, tag: &'static str) -> Self {
        Self { tag, ..self }
    }

    /// Adds a library whose kernels are machine code for `sms`.
    pub(crate) fn kernels(self, lab: &Lab, path: &str, sms: &[u32]) -> Self {
        self.gpu_code(lab, path, container(&Vec::from_iter(sms.iter().map(|sm| (SASS, *sm, 0)))))
    }

    pub(crate) fn amd_kernels(self, lab: &Lab, path: &str, targets: &[&str]) -> Self {
        self.gpu_code(lab, path, bundle(targets))
    }

    fn gpu_code(self, lab: &Lab, path: &str, code: Vec<u8>) -> Self {
        type Library = (String, Vec<u8>);
        static COMPILED: Mutex<BTreeMap<Library, Vec<u8>>> = Mutex::new(BTreeMap::new());
        let name = path.rsplit('/').next().unwrap();
        let mut compiled = COMPILED.lock().unwrap();
        let entry = compiled.entry((name.to_owned(), code.clone()));
        self.file(path, entry.or_insert_with(|| compile(&lab.path("objects"), name, "", &code, &[])))
    }

    pub(crate) fn metadata(&self) -> &str {
        &self.metadata
    }

    pub(crate) fn summary(mut self, text: &str) -> Self {
        self.metadata = self.metadata.replace("Summary: ", &format!("License: {text}\nSummary: {text} "));
        self
    }

    /// In `path`, `*` stands for `NAME-VERSION`.
    pub(crate) fn file(mut self, path: &str, contents: impl AsRef<[u8]>) -> Self {
        self.files.insert(path.replace('*', &self.stem), contents.as_ref().to_vec());
        self
    }

    /// Returns its path in the lab.
    pub(crate) fn save(self, lab: &Lab, folder: &str) -> String {
        let metadata = self.metadata.clone();
        let wheel = self.file("*.dist-info/METADATA", metadata).file("*.dist-info/RECORD", "");
        let line = |(path, contents): (&String, &Vec<u8>)| match path.ends_with("/RECORD") {
            true => format!("{path},,\n"),
            false => format!("{path},,{}\n", contents.len()),
        };
        let record: String = wheel.files.iter().map(line).collect();
        let wheel = wheel.file("*.dist-info/RECORD", record);
        let path = format!("{folder}/{}-{}.whl", wheel.stem, wheel.tag);
        std::fs::create_dir_all(lab.path(folder)).unwrap();
        let mut zip = ZipWriter::new(File::create(lab.path(&path)).unwrap());
        for (name, contents) in &wheel.files {
            zip.start_file(name, SimpleFileOptions::default()).unwrap();
            zip.write_all(contents).unwrap();
        }
        zip.finish().unwrap();
        path
    }
}

/// Bytes that do not compress.
pub(crate) fn noise(size: usize) -> Vec<u8> {
    (0..size / 32).flat_map(|block| mlpkg_index::Sha256::of(block.to_le_bytes()).0).collect()
}

/// Publishes `core` 1 for sm_60 and 2 for sm_90, each also for the CPU, and a `vision` that goes with each.
pub(crate) fn publish_core_and_vision(lab: &Lab) {
    let mut wheels = Vec::new();
    for (version, sm) in [("1", 60), ("2", 90)] {
        let cuda = Wheel::new("core", &format!("{version}+cu126")).kernels(lab, "core/libcore.so", &[sm]);
        let vision = Wheel::new("vision", version).requires(&format!("core=={version}"));
        wheels.extend([cuda, Wheel::new("core", &format!("{version}+cpu")), vision].map(|wheel| wheel.save(lab, ".")));
    }
    lab.publish(&wheels.join(" "));
}
