//! The directory that a recording is: perf's `data`, our notes, and the code.

pub mod features;
pub mod preamble;
pub mod records;
pub mod writer;

use super::plan::Plan;
use super::session::Session;
use crate::linux::cpuinfo::CpuInfo;
use crate::linux::event;
use crate::linux::tracefs::Tracefs;
use crate::salvage::HostFiles;
use anyhow::Result;
use ptslice_perf::notes::{self, EventNote, Note, Setup};
use ptslice_perf::{file, layout};
use ptslice_system::output::{self, Directory};
use ptslice_system::procfs::kernel_release;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use writer::{DataFile, Features, FileAttr};

/// Disk space that is held back for the index and the last notes, beside that for the features.
const SPARE_BYTES: usize = 64 << 10;

pub struct Recording {
    pub directory: Directory,
    pub data: DataFile,
    notes: File,
    pub features: Features,
    reserve: Option<File>,
    /// With `--vm`, the files that are written straight to the host.
    pub on_host: Option<HostFiles>,
}

impl Recording {
    pub fn create(path: &Path, plan: &Plan, session: &Session, tracefs: &Tracefs) -> Result<Self> {
        let attrs = file_attrs(plan, session);
        let setup = setup(plan);
        let features = features::describe(&setup, plan, &attrs, tracefs)?;
        let directory = Directory::draft(path)?;
        let mut recording = Self {
            data: DataFile::create(directory.create(file::DATA)?, &attrs)?,
            notes: directory.create(file::NOTES)?,
            reserve: Some(
                directory.reserve(features.values().map(Vec::len).sum::<usize>() + SPARE_BYTES)?,
            ),
            directory,
            features,
            on_host: HostFiles::if_offered(),
        };
        recording.note(&Note::Setup(setup))?;
        Ok(recording)
    }

    /// A file that is written once, and that the recorder never reads.
    pub fn create_large(&mut self, path: PathBuf) -> Result<Box<dyn Write + '_>> {
        Ok(match &mut self.on_host {
            Some(files) => Box::new(files.create(path)),
            None => Box::new(self.directory.create(path)?),
        })
    }

    pub fn note(&mut self, note: &impl serde::Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(note)?;
        line.push(b'\n');
        self.note_lines(&line)
    }

    pub fn note_lines(&mut self, lines: &[u8]) -> io::Result<()> {
        self.notes.write_all(lines)
    }

    pub fn note_clocks(&mut self) -> io::Result<()> {
        // Without samples the decoder offers only perf's clock, and says so.
        let Ok(now) = ptslice_clock::ClockSample::take() else { return Ok(()) };
        self.note(&Note::Clocks(notes::ClockSample {
            tsc: now.tsc,
            perf: now.perf,
            monotonic: now.monotonic,
            monotonic_raw: now.monotonic_raw,
            boottime: now.boottime,
            realtime: now.realtime,
        }))
    }

    /// Frees the space that lets a recording be closed on a full disk.
    pub fn release_reserve(&mut self) {
        self.reserve = None;
    }

    pub fn finish(self) -> io::Result<()> {
        self.data.finish(self.features)
    }
}

/// Fails if a recording can't be written to `path`, and changes nothing.
pub fn check_room(path: &Path) -> Result<()> {
    output::check_room(path, is_replaceable)
}

/// Whether moving this aside, and later deleting it, destroys nothing but a recording.
pub fn is_replaceable(path: &Path) -> bool {
    let is_perf_data = |path: &Path| {
        let mut start = Vec::new();
        let read = |file: File| file.take(layout::MAGIC.len() as u64).read_to_end(&mut start);
        path.is_file()
            && File::open(path).and_then(read).is_ok()
            && layout::MAGIC.starts_with(&start)
    };
    let is_ours = |entry: io::Result<std::fs::DirEntry>| {
        entry.is_ok_and(|entry| file::ALL.iter().any(|&name| entry.file_name() == name))
            && is_perf_data(&path.join(file::DATA))
    };
    std::fs::read_dir(path).map_or_else(|_| is_perf_data(path), |mut entries| entries.all(is_ours))
}

fn file_attrs(plan: &Plan, session: &Session) -> Vec<FileAttr> {
    let mut attrs: Vec<_> = (plan.events.iter())
        .map(|planned| {
            let (attr, _) = super::sample::split::<layout::Attr>(event::bytes_of(&planned.attr));
            let attr = layout::Attr { size: size_of::<layout::Attr>() as u32, ..attr };
            FileAttr { attr, ids: Vec::new() }
        })
        .collect();
    for opened in &session.events {
        attrs[opened.planned].ids.push(opened.event.id());
    }
    attrs
}

pub fn command_line() -> Vec<String> {
    std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect()
}

fn setup(plan: &Plan) -> Setup {
    let cpu = CpuInfo::read();
    let events = plan.events.iter().map(|event| EventNote {
        name: event.name.clone(),
        role: event.role,
        format: event.format.clone(),
        function: event.function.clone(),
    });
    Setup {
        version: notes::VERSION,
        emulated: ptslice_system::guest::in_guest(),
        cpuid: cpu.id(),
        cpu_description: cpu.get("model name").into(),
        kernel_release: kernel_release(),
        command: command_line(),
        vmlinux: ptslice_system::guest::guest_vmlinux()
            .and_then(|path| Some(path.to_str()?.into())),
        covers_entry: plan.windows.entry,
        events: events.collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    #[test]
    fn only_recordings_and_empty_places_are_replaced() {
        let place = tempfile::tempdir().unwrap();
        let at = |name| place.path().join(name);
        assert!(is_replaceable(place.path()));
        fs::write(at("data"), "my measurements").unwrap();
        assert!(!is_replaceable(place.path()) && !is_replaceable(&at("data")));
        fs::write(at("data"), "PERFILE2 and more").unwrap();
        assert!(is_replaceable(place.path()) && is_replaceable(&at("data")));
        fs::write(at("thesis.tex"), "").unwrap();
        assert!(!is_replaceable(place.path()));
    }
}
