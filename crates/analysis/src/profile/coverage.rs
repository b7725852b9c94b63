//! Which lines and branches were run, and how often.

use super::executed::{BlockCount, Executed};
use crate::Recording;
use crate::code;
use crate::source::{Frame, Sources};
use anyhow::Result;
use iced_x86::{FlowControl, Mnemonic};
use ptslice_decoder::{Block, Branch, Trace};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::ops::Range;

/// A symbol that is longer than this is no function.
const LONGEST_FUNCTION: u64 = 1 << 20;

/// The source files that are listed, each with all its lines that have code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Files {
    /// Those with a line in a function that ran.
    Reached,
    /// Every one of the kernel, the modules and the programs in which something ran.
    All,
}

#[derive(Default)]
pub struct Coverage {
    /// By the compiler's path.
    pub files: BTreeMap<String, File>,
    /// How many functions ran that have no debug information.
    pub without_lines: u64,
    /// Whether only the functions that ran are known, as from a pack's own lines.
    pub lacks_idle_lines: bool,
}

#[derive(Default)]
pub struct File {
    /// `None` if it isn't on this machine.
    pub on_disk: Option<String>,
    pub functions: BTreeMap<String, FunctionCount>,
    pub lines: BTreeMap<u32, u64>,
    /// The conditional jumps of each line.
    pub branches: BTreeMap<u32, Vec<JumpCount>>,
}

pub struct FunctionCount {
    pub first_line: u32,
    pub entered: u64,
}

pub struct JumpCount {
    pub taken: u64,
    pub not_taken: u64,
}

#[derive(Clone, Copy, Default)]
struct Hits {
    times: u64,
    /// For a conditional jump.
    taken: Option<u64>,
}

impl Coverage {
    /// Of the included classes in these windows.
    pub fn of(
        recording: &Recording,
        ids: &[u64],
        files: Files,
        sources: &mut Sources<'_>,
    ) -> Result<Self> {
        let executed = Executed::of(recording, ids)?;
        let mut symbols = BTreeMap::<_, Vec<&BlockCount>>::new();
        for count in executed.blocks.values().filter(|count| !count.block.is_thunk) {
            let symbol = &count.block.symbol;
            symbols
                .entry((count.block.symbol_start, &symbol.name, &symbol.module))
                .or_default()
                .push(count);
        }
        let mut coverage = Self::default();
        let mut ran = Vec::new();
        for counts in symbols.values() {
            let code = extent(&recording.trace, &counts[0].block);
            add_symbol(&mut coverage, counts[0], &hits(&recording.trace, &code, counts), sources)?;
            ran.push((counts[0].block.view, code));
        }
        let is_wanted = |path: &str| files == Files::All || coverage.files.contains_key(path);
        let idle = sources.idle_lines(&ran, &is_wanted)?;
        coverage.lacks_idle_lines = idle.is_empty();
        for (frame, lines) in idle.iter().filter(|(_, lines)| !lines.is_empty()) {
            let file = file_of(&mut coverage, frame, sources);
            for &line in lines {
                file.lines.entry(line).or_default();
            }
        }
        Ok(coverage)
    }
}

/// The symbol that a block lies in.
fn extent(trace: &Trace, block: &Block) -> Range<u64> {
    let (view, start) = (block.view, block.symbol_start);
    let is_inside = |offset: u64| {
        trace.symbol(view, start.wrapping_add(offset)).is_some_and(|found| found.offset == offset)
    };
    let (mut length, mut beyond) = (0, LONGEST_FUNCTION);
    while length < beyond {
        let middle = length.midpoint(beyond);
        if is_inside(middle) { length = middle + 1 } else { beyond = middle }
    }
    start..start.saturating_add(length)
}

/// Every instruction of the symbol that these blocks lie in, by address.
fn hits(trace: &Trace, symbol: &Range<u64>, counts: &[&BlockCount]) -> BTreeMap<u64, Hits> {
    let (view, length) = (counts[0].block.view, (symbol.end - symbol.start) as usize);
    let mut hits = BTreeMap::<u64, Hits>::new();
    for instruction in code::instructions_in(trace, view, symbol.start, length) {
        let is_padding = matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3);
        if !is_padding && !instruction.is_invalid() {
            let taken = (instruction.flow_control() == FlowControl::ConditionalBranch).then_some(0);
            hits.insert(instruction.ip(), Hits { times: 0, taken });
        }
    }
    for count in counts {
        for address in code::addresses_of(trace, &count.block) {
            hits.entry(address).or_default().times += count.times;
        }
        if count.block.branch == Branch::Conditional {
            *hits.entry(count.block.last).or_default().taken.get_or_insert(0) += count.taken;
        }
    }
    hits
}

/// A line counts as often as its busiest instruction in the symbol.
fn add_symbol(
    coverage: &mut Coverage,
    count: &BlockCount,
    hits: &BTreeMap<u64, Hits>,
    sources: &mut Sources<'_>,
) -> Result<()> {
    let mut lines = FxHashMap::<(String, u32), u64>::default();
    let mut is_named = count.block.symbol != count.function;
    for (&address, &Hits { times, taken }) in hits {
        let frames = sources.frames(count.block.view, address)?;
        for frame in frames.iter().filter(|frame| frame.line > 0) {
            file_of(coverage, frame, sources);
            let most = lines.entry((frame.path.clone(), frame.line)).or_default();
            *most = times.max(*most);
        }
        if let Some((taken, inner)) = taken.zip(frames.first().filter(|frame| frame.line > 0)) {
            let branches = &mut file_of(coverage, inner, sources).branches;
            branches
                .entry(inner.line)
                .or_default()
                .push(JumpCount { taken, not_taken: times.saturating_sub(taken) });
        }
        if let Some(outer) = frames.last().filter(|frame| !is_named && frame.line > 0) {
            let functions = &mut file_of(coverage, outer, sources).functions;
            let first = FunctionCount { first_line: outer.line, entered: 0 };
            // The trace may have begun after the function did.
            functions.entry(count.function.name.clone()).or_insert(first).entered += times.max(1);
            is_named = true;
        }
    }
    for ((path, line), times) in &lines {
        *coverage.files.entry(path.clone()).or_default().lines.entry(*line).or_default() += times;
    }
    coverage.without_lines += u64::from(lines.is_empty());
    Ok(())
}

fn file_of<'a>(
    coverage: &'a mut Coverage,
    frame: &Frame,
    sources: &mut Sources<'_>,
) -> &'a mut File {
    coverage.files.entry(frame.path.clone()).or_insert_with(|| {
        // diff-cover matches paths as text, and a kernel's build directory links to its sources.
        let on_disk = sources.path_on_disk(frame).and_then(|path| path.canonicalize().ok());
        File { on_disk: on_disk.map(|path| path.display().to_string()), ..File::default() }
    })
}
