//! The source lines that a pack carries. Packs outlive versions, so fields are only ever added.

use super::frame::Frame;
use anyhow::{Context, Result};
use ptslice_decoder::{Location, Object, Trace};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Default, Serialize, Deserialize)]
pub struct Stored {
    /// By object and address.
    frames: BTreeMap<String, BTreeMap<u64, Vec<Frame>>>,
    /// By path and line.
    text: BTreeMap<String, BTreeMap<u32, String>>,
}

impl Stored {
    pub fn of(trace: &Trace) -> Result<Self> {
        let attachment = ptslice_decoder::pack::attachment(trace, "source");
        let Some(bytes) = attachment else { return Ok(Self::default()) };
        serde_json::from_slice(bytes).context("the pack's source lines are damaged")
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        Ok(serde_json::to_vec(self)?)
    }

    pub fn add(&mut self, location: &Location, frames: Vec<Frame>) {
        if !frames.is_empty() {
            self.frames.entry(key(&location.object)).or_default().insert(location.address, frames);
        }
    }

    pub fn add_text(&mut self, frame: &Frame, text: Option<&str>) {
        if let Some(text) = text {
            self.text.entry(frame.path.clone()).or_default().insert(frame.line, text.into());
        }
    }

    pub fn frames(&self, location: &Location) -> Option<Vec<Frame>> {
        self.frames.get(&key(&location.object))?.get(&location.address).cloned()
    }

    pub fn text(&self, frame: &Frame) -> Option<&str> {
        Some(self.text.get(&frame.path)?.get(&frame.line)?)
    }
}

/// The same on every machine, which a file's path is not.
fn key(object: &Object) -> String {
    let build_id = super::search::hex(super::search::build_id(object).unwrap_or_default());
    match object {
        Object::Module { name, .. } => format!("module {name} {build_id}"),
        Object::File { name, .. } => format!("file {name} {build_id}"),
        _ => "kernel".into(),
    }
}
