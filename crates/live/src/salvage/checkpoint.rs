//! What the recorder tells the host in advance, in the stash.

use crate::record::file::writer::Features;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::ffi::OsString;
use std::ops::Range;

/// The numbers of files in the stash. The copies of the recording's files follow.
pub const LAYOUT: u64 = 0;
pub const CHECKPOINT: u64 = 1;
pub const FIRST_COPY: u64 = 2;

/// What stays the same throughout a recording.
#[derive(Serialize, Deserialize)]
pub struct Layout {
    pub rings: Vec<RingLayout>,
    /// The events that open and close windows, by their ids.
    pub triggers: HashMap<u64, Trigger>,
    pub features: Features,
    /// The AUX areas are overwritten, and the samples are held back.
    pub is_snapshot: bool,
}

/// The addresses are in the recorder's address space.
#[derive(Serialize, Deserialize)]
pub struct RingLayout {
    /// The control page and the records after it.
    pub records: Range<u64>,
    pub aux: Option<Range<u64>>,
    pub cpu: u32,
    pub tid: u32,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Trigger {
    Start,
    /// The same event fires for tasks of both widths, and the recorder drops the other's samples.
    StartOf32BitTask,
    StartOf64BitTask,
    Stop,
}

/// A moment at which the files hold exactly what was read from the rings.
#[derive(Default, Serialize, Deserialize)]
pub struct Checkpoint {
    pub files: Vec<CopiedFile>,
    /// In a flight recording, the samples that were held back, oldest first.
    pub backlog: Vec<Stashed>,
    /// For each ring.
    pub tails: Vec<Tails>,
    pub warnings: Vec<String>,
    pub tsc: u64,
    pub cr3: u64,
    pub cr4: u64,
    /// Set at the end, when the rings have nothing more to add.
    pub windows: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct CopiedFile {
    /// Within the recording's directory.
    pub path: OsString,
    pub inode: u64,
    pub copy: Stashed,
}

/// The first bytes of a file in the stash. Any after them came too late for the checkpoint.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Stashed {
    pub number: u64,
    pub length: u64,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Tails {
    pub records: u64,
    pub aux: u64,
}
