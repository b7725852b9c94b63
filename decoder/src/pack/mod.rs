//! Making a pack: one file with a recording, and only the code and symbols that it touches.
//! [`Trace::open`] reads one like any recording.

mod used_code;
pub mod variants;

use crate::capture::files::{Btf, ValueFiles};
use crate::code::access_log::AccessLog;
use crate::error::Error;
use crate::format::pack::{Sections, check_size, section};
use crate::model::{Cut, Location, Object, Options, Report, Visitor};
use crate::trace::Trace;
use crate::values::CORE_BTF;
use std::io::{self, Write};
use used_code::UsedCode;

/// A pack that is ready to be written.
pub struct Pack {
    sections: Sections,
    /// Of the instructions that ran.
    pub locations: Vec<Location>,
    /// Of decoding the whole trace.
    pub report: Report,
}

impl Pack {
    /// Decodes the trace to see what it touches. `visitor` is for showing progress.
    pub fn of(trace: &mut Trace, threads: usize, visitor: &mut dyn Visitor) -> Result<Self, Error> {
        if trace.files.data.is_empty() {
            return Err(Error::Foreign("a bare stream can't be packed; name a recording".into()));
        }
        check_size(trace.files.data.len() as u64)?;
        trace.code_mut().access_log = Some(AccessLog::default());
        let mut decode =
            |cut| trace.decode(&Options { cut, threads, ..Options::default() }, visitor);
        let decoded = match decode(Cut::Triggers) {
            Err(Error::Cut(_)) => decode(Cut::Threads),
            decoded => decoded,
        };
        let access_log = trace.code_mut().access_log.take().unwrap_or_default();
        let report = decoded?;

        let used = UsedCode::of(trace, access_log);
        let (index, code) = used.excerpts();
        let files = &trace.files;
        // What was attached to a pack stays when it is packed again.
        let mut sections = files.pack.clone().unwrap_or_default();
        sections.set(section::DATA, files.data.clone());
        sections.set(section::NOTES, files.notes.clone());
        if let Some(crash) = &files.crash {
            sections.set(section::CRASH, crash.clone());
        }
        sections.set(section::MODULES, files.modules());
        sections.set(section::INDEX, serde_json::to_vec(&index).expect("it is plain data").into());
        sections.set(section::CODE, code.into());
        let locations = used.locations();
        add_values(&mut sections, &files.values, &locations);
        check_size(sections.inflated_size())?;
        Ok(Self { sections, locations, report })
    }

    /// Whether it carries registers and memory.
    pub fn has_values(&self) -> bool {
        self.sections.get(section::VALUES).is_some()
    }

    /// Adds a section that the decoder only carries, for [`attachment`] to give back.
    pub fn attach(&mut self, name: &str, bytes: Vec<u8>) -> Result<(), Error> {
        self.sections.set(name, bytes.into());
        check_size(self.sections.inflated_size())
    }

    /// Returns the number of bytes written.
    pub fn write(&self, out: &mut dyn Write) -> io::Result<u64> {
        self.sections.write(out)
    }
}

/// Of the modules' BTF, only that of those whose code ran is taken.
fn add_values(sections: &mut Sections, values: &ValueFiles, locations: &[Location]) {
    /// This leaves room for the other sections.
    const MAX_MODULES: usize = 48;
    let Some(log) = &values.log else { return };
    sections.set(section::VALUES, log.clone());
    sections.set(section::KALLSYMS, values.kallsyms.clone());
    let has_run = |module: &str| {
        let mut objects = locations.iter().map(|location| &location.object);
        objects.any(|object| matches!(object, Object::Module { name, .. } if name == module))
    };
    let core = values.btf.iter().filter(|btf| btf.name == CORE_BTF);
    let modules = values.btf.iter().filter(|btf| has_run(&btf.name)).take(MAX_MODULES);
    for Btf { name, bytes } in core.chain(modules) {
        sections.set(&format!("{}{name}", section::BTF), bytes.clone());
    }
}

/// What was attached to the pack that `trace` was read from.
pub fn attachment<'a>(trace: &'a Trace, name: &str) -> Option<&'a [u8]> {
    Some(trace.files.pack.as_ref()?.get(name)?)
}
