//! The environments that a command works on.

use std::path::PathBuf;

use mlpkg_index::{
    Error, Result,
    resolve::{BuildPolicy, Needs},
};
use mlpkg_system::{Reporter, files::real};

use crate::{
    Transaction,
    folder::Folder,
    prefix::Prefix,
    r::{self, Library},
};

#[derive(Debug, Clone, Default)]
pub struct Destinations {
    pub python: Option<PathBuf>,
    /// An R library, or an renv project.
    pub r_lib: Option<PathBuf>,
    /// R's own choice of library.
    pub r: bool,
    /// The R to use in place of the one on `PATH`.
    pub rscript: Option<PathBuf>,
    pub prefix: Option<PathBuf>,
}

impl Destinations {
    pub fn has_r(&self) -> bool {
        self.r || self.r_lib.is_some() || self.rscript.is_some()
    }

    pub fn has_folders(&self) -> bool {
        self.has_r() || self.prefix.is_some()
    }

    /// The active Python environment counts only where nothing is named.
    pub fn has_python(&self) -> bool {
        self.python.is_some() || !self.has_folders()
    }

    pub fn needs(&self, build: BuildPolicy) -> Needs {
        Needs { python: self.has_python(), r: self.has_r().then_some(build), prefix: self.prefix.is_some() }
    }

    pub fn runtime(&self) -> Result<Option<r::Runtime>> {
        self.has_r().then(|| r::Runtime::find(self.rscript.as_deref(), self.r_lib.as_deref())).transpose()
    }

    /// The R library and the prefix, each made whole if a change to it was cut short.
    pub fn folders<'a>(
        &self,
        reporter: &dyn Reporter,
        runtime: Option<r::Runtime>,
        compiler: Option<&'a dyn r::BindingCompiler>,
    ) -> Result<Vec<Box<dyn Folder + 'a>>> {
        // A shell expands `~` only at the start of a word, so not in `--prefix=~/sdk`.
        if let Some(path) =
            [&self.python, &self.r_lib, &self.prefix].into_iter().flatten().find(|path| path.starts_with("~"))
        {
            return Err(Error::usage(format!("the shell did not expand the ~ in {}", path.display()))
                .hint("write $HOME in its place"));
        }
        let mut folders: Vec<Box<dyn Folder + 'a>> = Vec::new();
        if let Some(runtime) = runtime {
            folders.push(Box::new(Library::new(runtime, self.r_lib.as_deref(), compiler)?));
        }
        if let Some(prefix) = &self.prefix {
            folders.push(Box::new(Prefix(std::path::absolute(prefix)?)));
        }
        let mut taken: Vec<PathBuf> = self.python.iter().map(|path| real(path)).collect();
        for folder in &folders {
            let root = folder.root();
            let flag = folder.kind().flag();
            if root.exists() && !root.is_dir() {
                return Err(Error::usage(format!("{} is a file", root.display())).hint(format!("give {flag} a folder")));
            }
            if std::env::join_paths([root]).is_err() {
                return Err(Error::usage(format!(
                    "{} cannot stand in a search path, as it holds the sign that divides one",
                    root.display()
                ))
                .hint(format!("give {flag} a folder without that sign in its path")));
            }
            if taken.contains(&real(root)) {
                return Err(Error::usage(format!("{} is named for two kinds of environment", root.display()))
                    .hint(format!("give {flag} a folder of its own, or a command of its own")));
            }
            taken.push(real(root));
            Transaction::settle(root, reporter)?;
        }
        Ok(folders)
    }

    /// For a command that only reads or removes.
    pub fn existing_folders(&self, reporter: &dyn Reporter) -> Result<Vec<Box<dyn Folder>>> {
        if let Some(missing) = self.r_lib.iter().chain(&self.prefix).find(|folder| !folder.exists()) {
            return Err(Error::failed(format!("there is no folder {}", missing.display())).hint("check the path"));
        }
        self.folders(reporter, self.runtime()?, None)
    }
}
