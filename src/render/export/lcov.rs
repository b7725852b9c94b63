//! lcov's trace file.

use super::subject::Subject;
use anyhow::{Result, ensure};
use ptslice_analysis::Sources;
use ptslice_analysis::profile::coverage::{Coverage, File, Files, FunctionCount, JumpCount};
use ptslice_text::{counted, printable};
use std::io::{self, Write};

pub fn write(
    subject: &mut Subject<'_>,
    files: Files,
    sources: &mut Sources<'_>,
    out: &mut dyn Write,
) -> Result<()> {
    let ids: Vec<_> = subject.counted().map(|window| window.id).collect();
    let coverage = Coverage::of(subject.recording, &ids, files, sources)?;
    sources.warnings().for_each(|warning| subject.warn(warning));
    if coverage.files.is_empty() {
        subject.tell();
        ensure!(coverage.without_lines > 0, "no instruction is selected, so there is no coverage");
        let cure = Sources::CURE;
        anyhow::bail!("coverage needs source lines, and no debug information was found; {cure}");
    }
    explain(subject, files, &coverage);
    // diff-cover refuses comments, so the test's name is the only place for a remark.
    let test = if subject.recording.trace.origin().emulated { "emulated" } else { "" };
    for (path, file) in &coverage.files {
        writeln!(out, "TN:{test}")?;
        write_file(path, file, out)?;
    }
    Ok(())
}

fn explain(subject: &mut Subject<'_>, files: Files, coverage: &Coverage) {
    if coverage.lacks_idle_lines {
        let cure = Sources::CURE;
        subject.warn(format!(
            "only functions that ran are listed, since a pack has no other lines; {cure}"
        ));
    } else if files == Files::Reached {
        subject.note("files in which nothing ran are not listed; --all-files adds them");
    }
    if coverage.without_lines > 0 {
        let functions = counted(coverage.without_lines, "function");
        subject.warn(format!("left out: {functions} without debug information"));
    }
    let absent = coverage.files.values().filter(|file| file.on_disk.is_none()).count() as u64;
    if absent > 0 {
        let files = counted(absent, "source file");
        subject.warn(format!(
            "genhtml and diff-cover won't find {files}; name their tree with --source-dir"
        ));
    }
}

fn write_file(path: &str, file: &File, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "SF:{}", printable(file.on_disk.as_deref().unwrap_or(path)))?;
    for (name, FunctionCount { first_line, entered }) in &file.functions {
        // A comma would end the name.
        let name = printable(name).replace(',', "_");
        writeln!(out, "FN:{first_line},{name}\nFNDA:{entered},{name}")?;
    }
    writeln!(out, "FNF:{0}\nFNH:{0}", file.functions.len())?;
    let (mut found, mut hit) = (0, 0);
    for (line, jumps) in &file.branches {
        for (jump, &JumpCount { taken, not_taken }) in jumps.iter().enumerate() {
            for (way, times) in [taken, not_taken].into_iter().enumerate() {
                let count = if taken + not_taken == 0 { "-".into() } else { times.to_string() };
                writeln!(out, "BRDA:{line},{jump},{way},{count}")?;
                found += 1;
                hit += usize::from(times > 0);
            }
        }
    }
    writeln!(out, "BRF:{found}\nBRH:{hit}")?;
    for (line, times) in &file.lines {
        writeln!(out, "DA:{line},{times}")?;
    }
    let hit = file.lines.values().filter(|&&times| times > 0).count();
    writeln!(out, "LF:{}\nLH:{hit}\nend_of_record", file.lines.len())
}
