//! A package that comes or goes.

use serde::Serialize;

#[derive(Debug, Serialize)]
pub struct Change {
    pub name: String,
    pub version: String,
}
