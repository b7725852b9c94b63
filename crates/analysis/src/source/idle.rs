//! The lines whose code lies only in functions that never ran.

use super::dwarf::tidy;
use super::units::Reader;
use gimli::{Dwarf, FileEntry, LineProgramHeader, Unit};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;

/// For each line that has code, whether any of it lies in a function that ran.
pub type Lines = BTreeMap<u32, bool>;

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
        let mut by_index = FxHashMap::<u64, Lines>::default();
        let (mut rows, mut sequence_start) = (program.rows(), None);
        while let Some((_, row)) = rows.next_row()? {
            // The linker leaves the functions that it dropped at 0.
            let is_linked = *sequence_start.get_or_insert(row.address()) != 0;
            if row.end_sequence() {
                sequence_start = None;
            } else if let Some(line) = row.line()
                && row.is_stmt()
                && is_linked
            {
                let before = &ran[..ran.partition_point(|range| range.start <= row.address())];
                let has_run = before.last().is_some_and(|range| range.contains(&row.address()));
                let lines = by_index.entry(row.file_index()).or_default();
                *lines.entry(line.get() as u32).or_default() |= has_run;
            }
        }
        for (index, lines) in by_index {
            let Some(file) = rows.header().file(index) else { continue };
            let path = path_of(dwarf, &unit, rows.header(), file)?;
            if is_wanted(&path) {
                let known = files.entry(path).or_default();
                lines.into_iter().for_each(|(line, ran)| *known.entry(line).or_default() |= ran);
            }
        }
    }
    Ok(())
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
