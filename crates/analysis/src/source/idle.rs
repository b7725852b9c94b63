//! The lines whose code lies only in functions that never ran.

use super::dwarf::tidy;
use super::units::Reader;
use gimli::{Dwarf, FileEntry, LineProgramHeader, Unit};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::ops::Range;

/// For each line that has code, whether any of it lies in a function that ran.
pub type Lines = FxHashMap<u32, bool>;

/// What one unit has of a file.
struct FileRows {
    path: String,
    /// Each a line and an address of its code.
    rows: Vec<(u32, u64)>,
}

/// Adds the line tables of the wanted files, by path. `ran` is in order.
pub fn add_lines(
    dwarf: &Dwarf<Reader>,
    ran: &[Range<u64>],
    is_wanted: &dyn Fn(&str) -> bool,
    files: &mut BTreeMap<String, Lines>,
) -> gimli::Result<()> {
    let mut headers = dwarf.units();
    while let Some(header) = headers.next()? {
        let mut unit = dwarf.unit(header)?;
        let Some(program) = unit.line_program.take() else { continue };
        // `None` for a file that isn't wanted.
        let mut by_index = FxHashMap::<u64, Option<FileRows>>::default();
        let (mut rows, mut sequence_start) = (program.rows(), None);
        while let Some((header, row)) = rows.next_row()? {
            // The linker leaves the functions that it dropped at 0.
            let is_linked = *sequence_start.get_or_insert(row.address()) != 0;
            if row.end_sequence() {
                sequence_start = None;
            } else if let Some(line) = row.line()
                && row.is_stmt()
                && is_linked
            {
                let file = match by_index.entry(row.file_index()) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(new) => {
                        let path = row.file(header).map(|file| path_of(dwarf, &unit, header, file));
                        let wanted = path.transpose()?.filter(|path| is_wanted(path));
                        new.insert(wanted.map(|path| FileRows { path, rows: Vec::new() }))
                    }
                };
                if let Some(file) = file {
                    file.rows.push((line.get() as u32, row.address()));
                }
            }
        }
        for FileRows { path, rows } in by_index.into_values().flatten() {
            let known = files.entry(path).or_default();
            for (line, address) in rows {
                let has_run = known.entry(line).or_default();
                *has_run = *has_run || is_within(ran, address);
            }
        }
    }
    Ok(())
}

fn is_within(ranges: &[Range<u64>], address: u64) -> bool {
    let before = &ranges[..ranges.partition_point(|range| range.start <= address)];
    before.last().is_some_and(|range| range.contains(&address))
}

/// As addr2line joins it, so that it is the path that frames have.
fn path_of(
    dwarf: &Dwarf<Reader>,
    unit: &Unit<Reader>,
    header: &LineProgramHeader<Reader>,
    file: &FileEntry<Reader>,
) -> gimli::Result<String> {
    let mut path =
        unit.comp_dir.map(|home| home.to_string_lossy().into_owned()).unwrap_or_default();
    let directory = if file.directory_index() == 0 { None } else { file.directory(header) };
    for part in directory.into_iter().chain([file.path_name()]) {
        let part = dwarf.attr_string(unit, part)?.to_string_lossy();
        path = if part.starts_with('/') || path.is_empty() {
            part.into()
        } else {
            format!("{path}/{part}")
        };
    }
    Ok(tidy(&path))
}
