//! Saves the kernel's code and symbols as they are when the recording begins.

use super::kcore::{ELF_64, LiveKernel};
use super::module::Pages;
use super::names::Names;
use super::survey::{Landmarks, Survey, whole_pages};
use super::watch::Watch;
use crate::linux::kallsyms::Kallsyms;
use crate::record::ahead;
use crate::record::file::Recording;
use crate::record::file::records::{Mapping, Records};
use anyhow::Result;
use goblin::elf::note::{NT_GNU_BUILD_ID, NoteDataIterator};
use ptslice_kernel::modules::{self, Module};
use ptslice_perf::file;
use std::collections::BTreeMap;
use std::io::Write;
use std::ops::Range;
use std::path::Path;

/// What is needed to follow the saved code from here on.
pub struct Saved {
    /// Where the core kernel's code ends.
    pub text_end: u64,
    /// The address of the kernel's list of modules, if kallsyms has data.
    pub module_list: Option<u64>,
    pub modules: BTreeMap<String, Pages>,
    pub watch: Watch,
    /// Present if values are logged.
    pub names: Option<Names>,
}

/// Writes `kcore_dir`, and describes it in `records`. With values, the types are saved too.
pub fn save(
    kernel: &LiveKernel,
    kallsyms: &Kallsyms,
    recording: &mut Recording,
    records: &mut Records,
) -> Result<Saved> {
    let inside = |name| Path::new(file::KCORE_DIR).join(name);
    let modules = std::fs::read_to_string("/proc/modules").unwrap_or_default();
    let Landmarks { first, text_start, text_end, module_list } =
        ahead::landmarks().map_or_else(|| Landmarks::find(kallsyms), Ok)?;
    let text = text_start..text_end;
    // The watch starts before the copy, so that it misses no change after that.
    let Survey { ranges, module_pages, watch } = match ahead::take_survey(&modules, kallsyms) {
        Some(survey) => survey,
        None => Survey::take(kernel, kallsyms, text_end)?,
    };
    let ranges = [vec![whole_pages(text.clone())], ranges].concat();
    kernel.copy(&ranges, &mut recording.create_large(inside(file::KCORE))?)?;
    recording.directory.create(inside(file::MODULES))?.write_all(modules.as_bytes())?;
    recording.create_large(inside(file::KALLSYMS))?.write_all(kallsyms.text())?;

    let mut describe = |name: &str, range: Range<u64>, file_offset, notes: &str| {
        let build_id = std::fs::read(notes).ok().and_then(|notes| build_id(&notes));
        records.mapping(&Mapping {
            pid: None,
            range,
            file_offset,
            name: name.as_bytes(),
            build_id,
        });
    };
    describe(&format!("[kernel.kallsyms]{first}"), text.clone(), text.start, "/sys/kernel/notes");
    let modules: Vec<_> = modules::parse(&modules).collect();
    for Module { name, extent, .. } in &modules {
        // The size includes the module's data, which lies elsewhere.
        let others = modules.iter().map(|other| other.extent.start).filter(|&at| at > extent.start);
        let range = extent.start..others.fold(extent.end, u64::min);
        describe(
            &format!("[{name}]"),
            range,
            0,
            &format!("/sys/module/{name}/notes/.note.gnu.build-id"),
        );
    }
    Ok(Saved {
        text_end: whole_pages(text).end,
        module_list,
        modules: module_pages,
        watch,
        names: Names::start(&recording.directory)?,
    })
}

/// From a row of ELF notes.
fn build_id(data: &[u8]) -> Option<Vec<u8>> {
    const ALIGNMENT: usize = 4;
    let notes = NoteDataIterator { data, size: data.len(), offset: 0, ctx: (ALIGNMENT, ELF_64) };
    let mut notes = notes.map_while(Result::ok);
    Some(notes.find(|note| note.name == "GNU" && note.n_type == NT_GNU_BUILD_ID)?.desc.to_vec())
}
