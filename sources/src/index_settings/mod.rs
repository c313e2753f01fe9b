//! Where Python packages come from, by the user's settings for pip and for uv. Neither program reads the other's, so
//! mlpkg reads both, and hands each program the whole.

mod model;
mod pip;
mod uv;

use mlpkg_index::Result;
use mlpkg_system::{Secret, python::Interpreter};

pub use model::{Index, IndexSettings};
pub(crate) use pip::NULL_FILE;
pub use uv::use_project;

impl IndexSettings {
    /// `options` are those of a requirements file or the command line, by pip's names. They outrank all settings.
    pub fn read(python: &Interpreter, options: &[(String, Secret)]) -> Result<Self> {
        let mut settings = Self::default();
        for (key, value) in pip::read(&python.own_prefix)? {
            if !model::LISTS.contains(&key.as_str()) {
                settings.set(&key, value.expose());
                continue;
            }
            for word in value.expose().split_whitespace() {
                settings.set(&key, word);
            }
        }
        uv::read_into(&mut settings)?;
        for (key, value) in options {
            settings.set(key, value.expose());
        }
        Ok(settings)
    }
}
