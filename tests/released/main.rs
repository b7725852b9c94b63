//! What version 0.1.0 promised: its files, its commands, its JSON and its libraries.
//! fixtures/README.md says how fixtures/released was made. These tests only ever grow.

mod api;
mod commands;
mod files;
#[path = "../support/mod.rs"]
mod support;

use std::path::{Path, PathBuf};

fn released(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/released").join(name)
}

fn read(name: &str) -> String {
    std::fs::read_to_string(released(name)).unwrap()
}
