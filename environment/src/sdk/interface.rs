//! What a compiler and a linker must be told in order to use an installed build.

use mlpkg_index::{Context, Native, RelativePath, Result, Word};
use mlpkg_sources::cache::folder_of;
use serde::{Deserialize, Serialize};

/// Its paths count from the environment's folder. Each of their parts is a `Word`.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Interface {
    pub include: Vec<RelativePath>,
    /// The core first.
    pub libraries: Vec<RelativePath>,
    /// On Windows, what the linker takes in the place of each of `libraries`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub import_libraries: Vec<RelativePath>,
    /// Libraries that the headers call into, and that the build left to the system.
    pub system_libraries: Vec<Word>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub jars: Vec<RelativePath>,
    pub defines: Vec<Word>,
    pub standard: Option<u8>,
    pub has_soname: bool,
    pub needs_driver: bool,
    /// A program must keep each of `libraries`, even one that it calls nothing of.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keeps_unused: bool,
}

impl Interface {
    /// `paths` are all of the build's files, and `roots` the folders that hold its headers.
    pub fn new<'a>(
        native: &Native,
        core: &RelativePath,
        paths: impl Iterator<Item = &'a RelativePath> + Clone,
        roots: &[RelativePath],
    ) -> Result<Self> {
        let mut interface = Self {
            libraries: vec![core.clone()],
            defines: native.defines.clone(),
            standard: native.standard,
            keeps_unused: !native.registering.is_empty(),
            ..Self::default()
        };
        for root in roots {
            // These come first: another package may have headers of the same names at the top.
            for folder in
                native.include_dirs.iter().map(|folder| format!("{root}/{folder}/")).chain([format!("{root}/")])
            {
                if paths.clone().any(|path| path.as_str().starts_with(&folder)) {
                    interface.include.push(folder.parse()?);
                }
            }
        }
        let find = |name: &Word| {
            let is_it = |file: &str| file.starts_with(&format!("lib{name}.so")) || file == format!("lib{name}.dylib");
            paths.clone().find(|path| is_it(path.file_name()) || path.file_name() == format!("{name}.dll")).cloned()
        };
        for name in &native.links {
            match find(name) {
                Some(path) => interface.libraries.push(path),
                None => interface.system_libraries.push(name.clone()),
            }
        }
        interface.libraries.extend(native.registering.iter().filter_map(find));
        for path in interface.include.iter().chain(&interface.libraries) {
            let is_plain = path.as_str().split('/').try_for_each(|part| part.parse::<Word>().map(drop));
            is_plain.context(|| format!("the path {path} cannot be given to a build tool"))?;
        }
        Ok(interface)
    }

    pub fn under(self, folder: &str) -> Result<Self> {
        let moved = |paths: &[RelativePath]| {
            paths.iter().map(|path| format!("./{folder}/{path}").parse()).collect::<Result<_>>()
        };
        let include = moved(&self.include)?;
        let libraries = moved(&self.libraries)?;
        Ok(Self { include, libraries, import_libraries: moved(&self.import_libraries)?, ..self })
    }

    fn linked(&self) -> &[RelativePath] {
        if self.import_libraries.is_empty() { &self.libraries } else { &self.import_libraries }
    }

    pub fn library_dirs(&self) -> Vec<&str> {
        let mut folders: Vec<&str> = self.linked().iter().map(folder_of).collect();
        folders.dedup();
        folders
    }

    /// `root` is spelled as the reader of the flags needs it. The C++ standard is left out, as C programs take them too.
    pub fn compile_flags(&self, root: &str) -> Vec<String> {
        let includes = self.include.iter().map(|folder| format!("-I{root}/{folder}"));
        includes.chain(self.defines.iter().map(|define| format!("-D{define}"))).collect()
    }

    /// A program linked with these finds the libraries under `run_time_root`, with no `LD_LIBRARY_PATH`.
    pub fn link_flags(&self, root: &str, run_time_root: &str) -> Vec<String> {
        let mut flags = Vec::from_iter(self.link_options().into_iter().map(str::to_owned));
        for folder in self.library_dirs() {
            flags.push(format!("-L{root}/{folder}"));
            let found_at = format!("{run_time_root}/{folder}");
            match () {
                () if cfg!(windows) => {}
                // `-Wl` splits at commas.
                () if found_at.contains(',') => flags.extend(["-Xlinker".to_owned(), format!("-rpath={found_at}")]),
                () => flags.push(format!("-Wl,-rpath,{found_at}")),
            }
        }
        flags.extend(self.linked().iter().map(|path| {
            let name = path
                .file_name()
                .strip_prefix("lib")
                .and_then(|rest| rest.strip_suffix(".so").or(rest.strip_suffix(".dylib")));
            name.map_or_else(|| format!("-l:{}", path.file_name()), |name| format!("-l{name}"))
        }));
        flags.extend(self.system_libraries.iter().map(|name| format!("-l{name}")));
        flags
    }

    /// They go before the libraries.
    pub fn link_options(&self) -> Vec<&'static str> {
        let mut options = Vec::new();
        // A machine that compiles need not have the NVIDIA driver.
        if self.needs_driver && !cfg!(windows) {
            options.push("-Wl,--allow-shlib-undefined");
        }
        if self.keeps_unused && cfg!(target_os = "linux") {
            options.push("-Wl,--no-as-needed");
        }
        options
    }
}
