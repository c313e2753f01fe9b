//! The binary, driven as a user drives it. These tests need `python3`, `cc`, `c++` and `git`, and no network.

#[path = "../support/mod.rs"]
mod support;

mod add_on;
mod atomicity;
mod build;
mod build_sources;
mod catalog;
mod doctor;
mod formats;
mod host;
mod install;
mod keys;
mod mirror;
mod native;
mod operating;
mod prefix;
mod r_hook;
mod registry;
mod serve;
mod specs;
mod swap;
mod transport;
