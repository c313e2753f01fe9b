//! Python interpreters: those of this machine, and those that a host file only describes.

pub mod foreign;
mod interpreter;

pub use interpreter::{Interpreter, PROBE};
