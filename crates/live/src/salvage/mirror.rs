//! The guest's side: copying a growing recording to the host's stash.

use super::checkpoint::{
    self, Checkpoint, CopiedFile, Layout, RingLayout, Stashed, Tails, Trigger,
};
use super::host_files::{HostFiles, write};
use crate::record::file::Recording;
use crate::record::plan::Plan;
use crate::record::plan::event::{PlannedEvent, TaskWidth};
use crate::record::session::{CpuRing, Session};
use crate::record::settings::Settings;
use anyhow::Result;
use memmap2::{Advice, Mmap, MmapOptions, MmapRaw};
use ptslice_clock::tsc::read_tsc;
use ptslice_perf::notes::Role;
use ptslice_system::stash::{self, Paging};
use std::fs::{self, File, Metadata};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// After this many failures in a row, the host's disk is taken to be full.
const MAX_FAILURES: u32 = 3;

pub struct Mirror {
    state: Checkpoint,
    next_number: u64,
    /// Samples of a flight recording that the next checkpoint adds to the backlog.
    held_back: Vec<u8>,
    /// A backlog file is left at this size, and removed once the next one is as large.
    backlog_limit: u64,
    failures: u32,
    /// Unmapping waits for other CPUs, and so for ever if one hangs. These stay until the checkpoint
    /// is written, because the space that was drained from the rings may be overwritten meanwhile.
    mapped: Vec<Mmap>,
}

impl Mirror {
    /// None unless the host has asked for one.
    pub fn start(
        settings: &Settings,
        plan: &Plan,
        session: &Session,
        recording: &mut Recording,
    ) -> Result<Option<Self>> {
        let (Some(HostFiles(files)), Some(Paging { cr3, cr4 })) =
            (recording.on_host.take(), stash::paging())
        else {
            return Ok(None);
        };
        let triggers = (session.events.iter())
            .filter_map(|open| Some((open.event.id(), trigger_of(&plan.events[open.planned])?)));
        let layout = Layout {
            rings: session.rings.iter().map(layout_of).collect(),
            triggers: triggers.collect(),
            features: recording.features.clone(),
            is_snapshot: settings.keep.is_snapshot(),
        };
        write(checkpoint::LAYOUT, 0, &postcard::to_stdvec(&layout)?)?;
        let areas = layout.rings.iter().filter_map(|ring| ring.aux.as_ref());
        let trace_bytes: u64 = areas.map(|aux| aux.end - aux.start).sum();
        let mut mirror = Self {
            next_number: checkpoint::FIRST_COPY + files.len() as u64,
            state: Checkpoint { files, cr3, cr4, ..Checkpoint::default() },
            held_back: Vec::new(),
            // As much as the recorder itself holds.
            backlog_limit: (4 * trace_bytes).max(1 << 20),
            failures: 0,
            mapped: Vec::new(),
        };
        mirror.update(session, recording, Vec::new());
        Ok(Some(mirror))
    }

    /// Takes samples that a flight recording keeps out of its files.
    pub fn hold_back(&mut self, records: &[u8]) {
        if self.failures < MAX_FAILURES {
            self.held_back.extend(records);
        }
    }

    /// Call this when all that was read from the rings is in the files, or held back.
    pub fn update(&mut self, session: &Session, recording: &Recording, warnings: Vec<String>) {
        let tails = session.rings.iter().map(|cpu| {
            let [records, aux] = cpu.ring.tails();
            Tails { records, aux }
        });
        let tails: Vec<_> = tails.collect();
        if tails != self.state.tails || self.failures > 0 {
            (self.state.tails, self.state.warnings) = (tails, warnings);
            self.commit(recording);
        }
    }

    /// Call this when the files lack only the end of perf.data.
    pub fn finish(mut self, recording: &Recording, windows: u64) -> Result<()> {
        let files = std::mem::take(&mut self.state.files);
        self.state = Checkpoint { files, windows: Some(windows), ..Checkpoint::default() };
        self.held_back.clear();
        self.try_commit(recording)
    }

    /// A failure leaves the earlier checkpoint in force, and doesn't disturb the recording.
    fn commit(&mut self, recording: &Recording) {
        if self.failures < MAX_FAILURES {
            self.failures = if self.try_commit(recording).is_ok() { 0 } else { self.failures + 1 };
            self.mapped.clear();
        }
    }

    fn try_commit(&mut self, recording: &Recording) -> Result<()> {
        self.copy_directory(&recording.directory.path(), Path::new(""))?;
        self.extend_backlog()?;
        let outdated =
            if self.state.backlog.len() > 2 { Some(self.state.backlog.remove(0)) } else { None };
        self.state.tsc = read_tsc();
        write(checkpoint::CHECKPOINT, 0, &postcard::to_stdvec(&self.state)?)?;
        Ok(outdated.map_or(Ok(()), |file| write(file.number, 0, &[]))?)
    }

    fn extend_backlog(&mut self) -> Result<()> {
        if self.held_back.is_empty() {
            return Ok(());
        }
        if self.state.backlog.last().is_none_or(|file| file.length >= self.backlog_limit) {
            let file = self.new_file();
            self.state.backlog.push(file);
        }
        let file = self.state.backlog.last_mut().expect("there is one now");
        write(file.number, file.length, &self.held_back)?;
        file.length += self.held_back.len() as u64;
        self.held_back.clear();
        Ok(())
    }

    fn copy_directory(&mut self, root: &Path, below: &Path) -> Result<()> {
        for entry in fs::read_dir(root.join(below))? {
            let entry = entry?;
            let path = below.join(entry.file_name());
            if entry.file_type()?.is_dir() {
                self.copy_directory(root, &path)?;
            } else {
                self.copy_file(root, &path, &entry.metadata()?)?;
            }
        }
        Ok(())
    }

    /// The recorder only appends to a file or replaces it, so only what is new is copied.
    fn copy_file(&mut self, root: &Path, path: &Path, found: &Metadata) -> Result<()> {
        let known = self.state.files.iter().position(|file| file.path == path.as_os_str());
        let mut copy = match known.map(|index| &self.state.files[index]) {
            Some(file) if file.inode == found.ino() && file.copy.length == found.len() => {
                return Ok(());
            }
            Some(file) if file.inode == found.ino() && file.copy.length < found.len() => file.copy,
            _ => self.new_file(),
        };
        let added = map(&File::open(root.join(path))?, copy.length..found.len())?;
        write(copy.number, copy.length, &added)?;
        self.mapped.push(added);
        copy.length = found.len();
        let file = CopiedFile { path: path.into(), inode: found.ino(), copy };
        match known {
            Some(index) => self.state.files[index] = file,
            None => self.state.files.push(file),
        }
        Ok(())
    }

    fn new_file(&mut self) -> Stashed {
        self.next_number += 1;
        Stashed { number: self.next_number - 1, length: 0 }
    }
}

/// The file is mapped, since reading it would be a copy at the emulator's pace.
#[allow(unsafe_code)]
fn map(file: &File, range: Range<u64>) -> std::io::Result<Mmap> {
    let mut options = MmapOptions::new();
    options.offset(range.start).len((range.end - range.start) as usize).populate();
    // SAFETY: only this thread writes the recording's files, and we never touch the bytes.
    unsafe { options.map(file) }
}

fn layout_of(cpu: &CpuRing) -> RingLayout {
    let addresses = |map: &MmapRaw| {
        // The host reads through our page tables. Before 6.14 Linux fills them in only on use, and
        // since then it refuses this request.
        let _ = map.advise(Advice::PopulateRead);
        let start = map.as_ptr().addr() as u64;
        start..start + map.len() as u64
    };
    let (records, aux) = cpu.ring.mappings();
    RingLayout {
        records: addresses(records),
        aux: aux.map(addresses),
        cpu: cpu.scope.cpu.unwrap_or(u32::MAX),
        tid: cpu.scope.task.map_or(u32::MAX, |tid| tid as u32),
    }
}

fn trigger_of(event: &PlannedEvent) -> Option<Trigger> {
    match (event.role, event.only_from) {
        (Role::Start, None) => Some(Trigger::Start),
        (Role::Start, Some(TaskWidth::Bits32)) => Some(Trigger::StartOf32BitTask),
        (Role::Start, Some(TaskWidth::Bits64)) => Some(Trigger::StartOf64BitTask),
        (Role::Stop, _) => Some(Trigger::Stop),
        _ => None,
    }
}
