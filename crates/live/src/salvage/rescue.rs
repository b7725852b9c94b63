//! The host's side: making a whole recording from the stash and the stopped guest's rings.

use super::checkpoint::{self, Checkpoint, Layout, Stashed, Trigger};
use super::memory::AddressSpace;
use super::rings::StoppedRing;
use crate::linux::ring::split_records;
use crate::record::calls::Edge;
use crate::record::file::writer::DataFile;
use crate::record::file::{command_line, features};
use crate::record::round::Round;
use crate::record::sample::{Record, SampleHead};
use crate::record::snapshot::{Backlog, LastTrace};
use anyhow::{Context, Result, ensure};
use ptslice_perf::file;
use ptslice_perf::layout::{AuxTrace, feature, record};
use ptslice_perf::notes::Note;
use ptslice_system::guest::{StoppedGuest, UnstoredTrace};
use ptslice_system::stash;
use serde::de::DeserializeOwned;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

/// The software PT unit leaves its notes on the kernel's code under this name in the stash.
const CODE_LOG: &str = "code";

/// What a stopped guest still held of one ring.
struct Remains {
    ring: Result<StoppedRing>,
    unstored: Option<UnstoredTrace>,
}

/// Makes the recording in the stash, and returns its directory. None if it had not yet begun.
pub fn rescue(guest: &mut dyn StoppedGuest) -> Result<Option<PathBuf>> {
    let stash = guest.stash();
    let Some((layout, checkpoint)) = read_state(&stash)? else { return Ok(None) };
    let mut memory = AddressSpace::new(guest, checkpoint.cr3, checkpoint.cr4);
    // The last checkpoint of a recording has no tails, and so no ring is read.
    let rings = layout.rings.iter().take(checkpoint.tails.len());
    let rings: Vec<_> = rings.map(|ring| StoppedRing::read(ring, &mut memory)).collect();
    guest.shut_down();
    let remains = (rings.into_iter().zip(&layout.rings))
        .map(|(ring, layout)| Remains { ring, unstored: guest.unstored_trace(layout.cpu) });
    assemble(&stash, &layout, &checkpoint, &remains.collect::<Vec<_>>()).map(Some)
}

/// As [`rescue`], after a recorder that ended while its guest ran on. Its rings went with it.
pub fn collect(stash: &Path) -> Result<Option<PathBuf>> {
    let Some((layout, mut checkpoint)) = read_state(stash)? else { return Ok(None) };
    if checkpoint.windows.is_none() {
        let warning =
            "the recording ended early: the recorder was killed, or the cache's disk was full";
        checkpoint.warnings.push(warning.into());
    }
    assemble(stash, &layout, &checkpoint, &[]).map(Some)
}

fn read_state(stash: &Path) -> Result<Option<(Layout, Checkpoint)>> {
    if !stash::path(stash, checkpoint::CHECKPOINT).exists() {
        return Ok(None);
    }
    Ok(Some((read(stash, checkpoint::LAYOUT)?, read(stash, checkpoint::CHECKPOINT)?)))
}

fn assemble(
    stash: &Path,
    layout: &Layout,
    checkpoint: &Checkpoint,
    remains: &[Remains],
) -> Result<PathBuf> {
    let directory = stash.join("recording");
    restore_files(checkpoint, stash, &directory).context("can't restore its files")?;
    let mut rescue = Rescue {
        data: DataFile::reopen(&directory.join(file::DATA))?,
        round: Round::default(),
        beginnings: vec![0; layout.rings.len()],
        warnings: checkpoint.warnings.clone(),
        layout,
        checkpoint,
    };
    for &file in &checkpoint.backlog {
        let mut records = fs::read(stash::path(stash, file.number))?;
        records.truncate(file.length as usize);
        rescue.add_records(&records);
    }
    for (index, Remains { ring, unstored }) in remains.iter().enumerate() {
        match ring {
            Ok(ring) => rescue.add_ring(index, ring, unstored.as_ref())?,
            Err(error) => rescue.warn(index, &format!("its last records can't be read: {error:#}")),
        }
    }
    let warnings = rescue.finish()?;

    let mut notes = name_our_command(&directory.join(file::NOTES))?;
    for message in warnings {
        writeln!(notes, "{}", serde_json::to_string(&Note::Warning { message })?)?;
    }
    // A recorder that came to its end has noted these itself.
    if checkpoint.windows.is_none()
        && let Ok(mut code) = File::open(stash.join(CODE_LOG))
    {
        io::copy(&mut code, &mut notes)?;
    }
    Ok(directory)
}

/// The guest's recorder was not started with a command line. Returns the notes, open at their end.
fn name_our_command(path: &Path) -> Result<File> {
    let text = fs::read(path)?;
    let (first, rest) = text.split_at(memchr::memchr(b'\n', &text).unwrap_or(text.len()));
    let mut note = serde_json::from_slice(first)?;
    if let Note::Setup(setup) = &mut note {
        setup.command = command_line();
    }
    fs::remove_file(path)?;
    let mut notes = File::create_new(path)?;
    notes.write_all(&[&serde_json::to_vec(&note)?, rest].concat())?;
    Ok(notes)
}

/// How many windows the recorder counted, if it came to its end.
pub fn windows_recorded(stash: &Path) -> Option<u64> {
    read::<Checkpoint>(stash, checkpoint::CHECKPOINT).ok()?.windows
}

/// Tells the decoder that the kernel crashed during this recording.
pub fn mark_crash(recording: &Path, reason: &str, console: &str) -> io::Result<()> {
    File::create_new(recording.join(file::CRASH))?
        .write_all(format!("{reason}\n{console}").as_bytes())
}

fn read<T: DeserializeOwned>(stash: &Path, number: u64) -> Result<T> {
    Ok(postcard::from_bytes(&fs::read(stash::path(stash, number))?)?)
}

fn restore_files(checkpoint: &Checkpoint, stash: &Path, directory: &Path) -> Result<()> {
    for file in &checkpoint.files {
        let (path, Stashed { number, length }) = (Path::new(&file.path), file.copy);
        // The guest chose the name.
        let is_inside = path.components().all(|part| matches!(part, Component::Normal(_)));
        ensure!(is_inside, "{} lies outside the recording", path.display());
        let place = directory.join(path);
        fs::create_dir_all(place.parent().unwrap_or(directory))?;
        fs::rename(stash::path(stash, number), &place)?;
        File::options().write(true).open(&place)?.set_len(length)?;
    }
    Ok(())
}

/// The recorder's last drain, done on the host.
struct Rescue<'a> {
    layout: &'a Layout,
    checkpoint: &'a Checkpoint,
    data: DataFile,
    round: Round,
    /// For each ring of a flight recording, the time from which its trace can be decoded.
    beginnings: Vec<u64>,
    warnings: Vec<String>,
}

impl Rescue<'_> {
    fn add_ring(
        &mut self,
        index: usize,
        ring: &StoppedRing,
        unstored: Option<&UnstoredTrace>,
    ) -> Result<()> {
        let (layout, tails) = (&self.layout.rings[index], self.checkpoint.tails[index]);
        let records = ring.records_since(tails.records);
        if records.offset != tails.records || ring.may_have_dropped_records() {
            self.warn(
                index,
                "records may be missing before the crash; a larger --sample-buffer helps",
            );
        }
        self.add_records(&records.bytes);

        let trace = if self.layout.is_snapshot {
            ring.last_trace(unstored)
        } else {
            ring.trace_since(tails.aux, unstored)
        };
        let Some(trace) = trace else { return Ok(()) };
        if unstored.is_none() {
            self.warn(
                index,
                "the end of its trace is missing, since QEMU did not end in good order",
            );
        }
        let (parts, offset, tsc) = ([&trace.bytes[..], &[]], trace.offset, self.checkpoint.tsc);
        if self.layout.is_snapshot {
            self.beginnings[index] =
                LastTrace { parts, offset }.beginning(ring.tsc_conversion(), tsc);
        } else if offset != tails.aux {
            self.warn(index, "some trace is missing before the crash; a larger --buffer helps");
        }
        if !trace.bytes.is_empty() {
            let (index, tid, cpu) = (index as u32, layout.tid, layout.cpu);
            let body = AuxTrace { offset, reference: tsc, index, tid, cpu, ..AuxTrace::default() };
            self.data.append_trace(body, parts)?;
        }
        Ok(())
    }

    fn add_records(&mut self, records: &[u8]) {
        split_records([records, &[]], |bytes| self.add_record(Record::new(bytes)));
    }

    fn add_record(&mut self, record: Record) {
        let (head, _) = record.body::<SampleHead>();
        let trigger = match self.layout.triggers.get(&head.id) {
            Some(trigger) if record.header.kind == record::SAMPLE => trigger,
            _ => return self.round.push(record.bytes),
        };
        let edge = match trigger {
            Trigger::StartOf32BitTask if !record.is_from_32_bit_task() => return,
            Trigger::StartOf64BitTask if record.is_from_32_bit_task() => return,
            Trigger::Stop => Edge::Stop(None),
            _ => Edge::Start,
        };
        let mut rings = self.layout.rings.iter();
        match rings.position(|ring| ring.cpu == head.origin.cpu && ring.aux.is_some()) {
            Some(ring) => self.round.push_marked(record.bytes, edge, head.origin, ring),
            None => self.round.push(record.bytes),
        }
    }

    fn warn(&mut self, ring: usize, what: &str) {
        let warning = format!("CPU {}: {what}", self.layout.rings[ring].cpu);
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }

    /// Closes perf.data, and returns the warnings.
    fn finish(mut self) -> Result<Vec<String>> {
        let mut backlog = Backlog::new(0);
        backlog.push(self.round);
        for mut round in backlog.since(&self.beginnings) {
            round.drain(|records| self.data.append([records]))?;
        }
        let mut sections = self.layout.features.clone();
        sections.insert(feature::CMDLINE, features::command_line(&command_line()));
        self.data.finish(sections)?;
        Ok(self.warnings)
    }
}
