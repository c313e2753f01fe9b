//! The binary, driven as a user drives it. These tests need `python3` and `cc`, and no network.

#[path = "../support/mod.rs"]
mod support;

mod atomicity;
mod catalog;
mod formats;
mod host;
mod install;
mod native;
mod registry;
mod swap;
