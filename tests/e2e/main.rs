//! The binary, driven as a user drives it. These tests need `python3`, `cc`, `c++` and `git`, and no network.

#[path = "../support/mod.rs"]
mod support;

mod add_on;
mod amd;
mod atomicity;
mod build;
mod build_sources;
mod cache;
mod catalog;
mod claims;
mod direct;
mod doctor;
mod doctor_packages;
mod extension;
mod faults;
mod formats;
mod frameworks;
mod host;
mod index_settings;
mod install;
mod judging;
mod judging_facts;
mod judging_loads;
mod keys;
mod limits;
mod lock;
mod mirror;
mod native;
mod operating;
mod ownership;
mod pip_hook;
mod prefix;
mod python_package;
mod registry;
mod requirements;
mod serve;
mod solve;
mod specs;
mod swap;
mod target;
mod transport;
mod vendor;
