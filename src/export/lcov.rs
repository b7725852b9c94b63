//! lcov's trace file: which lines and branches of the functions that ran were run, and how often.

use super::executed::{self, Executed, LARGEST_WINDOW, Run};
use super::subject::Subject;
use crate::source::{Frame, Sources};
use crate::terminal::{grouped, printable};
use crate::wording::counted;
use anyhow::{Result, ensure};
use iced_x86::{FlowControl, Mnemonic};
use ptslice_decoder::{Branch, Trace};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::io::{self, Write};

/// A symbol that is longer than this is no function.
const LONGEST_FUNCTION: u64 = 1 << 20;

#[derive(Default)]
struct File {
    /// `None` if it isn't on this machine.
    on_disk: Option<String>,
    /// Each function's first line, and how often it was entered.
    functions: BTreeMap<String, (u32, u64)>,
    lines: BTreeMap<u32, u64>,
    /// For each conditional jump of a line, how often it was taken and not taken.
    branches: BTreeMap<u32, Vec<[u64; 2]>>,
}

/// By the compiler's path.
type Coverage = BTreeMap<String, File>;

#[derive(Clone, Copy, Default)]
struct Hits {
    times: u64,
    /// For a conditional jump.
    taken: Option<u64>,
}

pub fn write(
    subject: &mut Subject<'_>,
    sources: &mut Sources<'_>,
    out: &mut dyn Write,
) -> Result<()> {
    let (ids, too_large): (Vec<_>, Vec<_>) =
        subject.counted().partition(|window| window.instructions.total <= LARGEST_WINDOW);
    let too_large = too_large.len() as u64;
    let executed = Executed::of(subject, &ids.iter().map(|window| window.id).collect())?;
    let mut symbols = BTreeMap::<_, Vec<&Run>>::new();
    for run in executed.runs.values().filter(|run| !run.block.is_thunk) {
        let symbol = &run.block.symbol;
        symbols
            .entry((run.block.symbol_start, &symbol.name, &symbol.module))
            .or_default()
            .push(run);
    }
    let (mut coverage, mut without_lines) = (Coverage::new(), 0);
    for runs in symbols.values() {
        let hits = hits(&subject.input.trace, runs);
        without_lines += u64::from(!add_symbol(&mut coverage, runs[0], &hits, sources)?);
    }
    sources.warnings().for_each(|warning| subject.warn(warning));
    if too_large > 0 {
        let (windows, limit) = (counted(too_large, "window"), grouped(LARGEST_WINDOW));
        subject.warn(format!("left out: {windows} of over {limit} instructions"));
    }
    if coverage.is_empty() {
        subject.tell();
        ensure!(!symbols.is_empty(), "no instruction is selected, so there is no coverage");
        anyhow::bail!(
            "coverage needs source lines, and no debug information was found; name it with --vmlinux \
             or --debug-dir"
        );
    }
    explain(subject, &coverage, without_lines);
    subject.remarks().iter().try_for_each(|remark| writeln!(out, "# {remark}"))?;
    Ok(coverage.iter().try_for_each(|(path, file)| write_file(path, file, out))?)
}

fn explain(subject: &mut Subject<'_>, coverage: &Coverage, without_lines: u64) {
    subject.note("only functions that ran are listed, so the shares are of their lines");
    if without_lines > 0 {
        let functions = counted(without_lines, "function");
        subject.warn(format!("left out: {functions} without debug information"));
    }
    let absent = coverage.values().filter(|file| file.on_disk.is_none()).count() as u64;
    if absent > 0 {
        let files = counted(absent, "source file");
        subject.warn(format!("genhtml won't find {files}; name their tree with --source-dir"));
    }
}

/// Every instruction of the symbol that these runs lie in, by address.
fn hits(trace: &Trace, runs: &[&Run]) -> BTreeMap<u64, Hits> {
    let (view, start) = (runs[0].block.view, runs[0].block.symbol_start);
    let is_inside = |offset: u64| {
        trace.symbol(view, start.wrapping_add(offset)).is_some_and(|found| found.offset == offset)
    };
    let (mut length, mut beyond) = (0, LONGEST_FUNCTION);
    while length < beyond {
        let middle = length.midpoint(beyond);
        if is_inside(middle) { length = middle + 1 } else { beyond = middle }
    }
    let mut hits = BTreeMap::<u64, Hits>::new();
    for instruction in executed::disassemble(trace, view, start, length as usize) {
        let is_padding = matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3);
        if !is_padding && !instruction.is_invalid() {
            let taken = (instruction.flow_control() == FlowControl::ConditionalBranch).then_some(0);
            hits.insert(instruction.ip(), Hits { times: 0, taken });
        }
    }
    for run in runs {
        for address in executed::addresses(trace, &run.block) {
            hits.entry(address).or_default().times += run.times;
        }
        if run.block.branch == Branch::Conditional {
            *hits.entry(run.block.last).or_default().taken.get_or_insert(0) += run.taken;
        }
    }
    hits
}

/// A line counts as often as its busiest instruction in the symbol. Returns whether it has lines.
fn add_symbol(
    coverage: &mut Coverage,
    run: &Run,
    hits: &BTreeMap<u64, Hits>,
    sources: &mut Sources<'_>,
) -> Result<bool> {
    let mut lines = FxHashMap::<(String, u32), u64>::default();
    let mut is_named = run.block.symbol != run.function;
    for (&address, &Hits { times, taken }) in hits {
        let frames = sources.frames(run.block.view, address)?;
        for frame in frames.iter().filter(|frame| frame.line > 0) {
            file_of(coverage, frame, sources);
            let most = lines.entry((frame.path.clone(), frame.line)).or_default();
            *most = times.max(*most);
        }
        if let Some((taken, inner)) = taken.zip(frames.first().filter(|frame| frame.line > 0)) {
            let branches = &mut file_of(coverage, inner, sources).branches;
            branches.entry(inner.line).or_default().push([taken, times.saturating_sub(taken)]);
        }
        if let Some(outer) = frames.last().filter(|frame| !is_named && frame.line > 0) {
            let functions = &mut file_of(coverage, outer, sources).functions;
            // A comma would end the name. The trace may have begun after the function did.
            let name = printable(&run.function.name).replace(',', "_");
            functions.entry(name).or_insert((outer.line, 0)).1 += times.max(1);
            is_named = true;
        }
    }
    for ((path, line), times) in &lines {
        *coverage.entry(path.clone()).or_default().lines.entry(*line).or_default() += times;
    }
    Ok(!lines.is_empty())
}

fn file_of<'a>(
    coverage: &'a mut Coverage,
    frame: &Frame,
    sources: &mut Sources<'_>,
) -> &'a mut File {
    coverage.entry(frame.path.clone()).or_insert_with(|| {
        let on_disk = sources.path_on_disk(frame).and_then(|path| std::path::absolute(path).ok());
        File { on_disk: on_disk.map(|path| path.display().to_string()), ..File::default() }
    })
}

fn write_file(path: &str, file: &File, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "TN:\nSF:{}", printable(file.on_disk.as_deref().unwrap_or(path)))?;
    for (name, (line, times)) in &file.functions {
        writeln!(out, "FN:{line},{name}\nFNDA:{times},{name}")?;
    }
    writeln!(out, "FNF:{0}\nFNH:{0}", file.functions.len())?;
    let (mut found, mut hit) = (0, 0);
    for (line, jumps) in &file.branches {
        for (jump, ways) in jumps.iter().enumerate() {
            for (way, &times) in ways.iter().enumerate() {
                let count = if *ways == [0, 0] { "-".into() } else { times.to_string() };
                writeln!(out, "BRDA:{line},{jump},{way},{count}")?;
                (found, hit) = (found + 1, hit + usize::from(times > 0));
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
