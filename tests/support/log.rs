//! The software PT unit's log of the instructions that it traced: the truth for decoders.

use super::{ptslice, stdout_of};
use ptslice_decoder::{Block, Options, Search, Step, Trace, Verdict, Visitor, Window};
use serde_json::Value;
use std::ops::Range;
use std::path::Path;

/// One stretch of enabled tracing on one CPU.
#[derive(Default)]
pub struct Stretch {
    pub cpu: usize,
    /// The guest's TSC at its start.
    pub tsc: u64,
    /// The TSC at its end, if the guest didn't stop first.
    pub end_tsc: Option<u64>,
    pub addresses: Vec<u64>,
    /// How many interrupts and exceptions came during it.
    pub interruptions: usize,
    /// How many times `--softpt ovf=N` dropped packets during it.
    pub overflows: usize,
}

/// Every stretch of one guest run: CPU after CPU, and in time order within each.
pub struct ExecutionLog(pub Vec<Stretch>);

impl ExecutionLog {
    /// Reads DIR/truth.cpuN[.zst], in which a word below 4096 is a mark that one value follows.
    pub fn read(directory: &Path) -> Self {
        const BEGIN: u64 = 1;
        const END: u64 = 2;
        const ASYNC: u64 = 3;
        const OVERFLOW: u64 = 5;
        let mut stretches = Vec::new();
        for cpu in 0.. {
            let path = directory.join(format!("truth.cpu{cpu}"));
            let unpacked =
                || zstd::decode_all(std::fs::File::open(path.with_added_extension("zst"))?);
            let Ok(bytes) = std::fs::read(&path).or_else(|_| unpacked()) else {
                assert!(cpu > 0, "{} has no execution log", directory.display());
                break;
            };
            let mut words = bytes.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
            while let Some(word) = words.next() {
                let value = if word < 4096 { words.next().expect("a mark has a value") } else { 0 };
                match (word, stretches.last_mut()) {
                    (BEGIN, _) => stretches.push(Stretch { cpu, tsc: value, ..Stretch::default() }),
                    (END, Some(stretch)) => stretch.end_tsc = Some(value),
                    (ASYNC, Some(stretch)) => stretch.interruptions += 1,
                    (OVERFLOW, Some(stretch)) => stretch.overflows += 1,
                    (4096.., Some(stretch)) => stretch.addresses.push(word),
                    _ => {}
                }
            }
        }
        Self(stretches)
    }

    /// In the order of `ptslice dump --ips`.
    pub fn addresses(&self) -> Vec<u64> {
        self.0.iter().flat_map(|stretch| &stretch.addresses).copied().collect()
    }

    /// Checks a list of hexadecimal addresses, one a line, and names the first difference.
    #[track_caller]
    pub fn assert_equals(&self, lines: &str) {
        let parse = |line: &str| u64::from_str_radix(line.trim(), 16).expect("an address");
        let (decoded, executed): (Vec<_>, _) =
            (lines.lines().map(parse).collect(), self.addresses());
        assert!(!executed.is_empty(), "nothing was traced");
        let same = decoded.iter().zip(&executed).take_while(|(a, b)| a == b).count();
        let around =
            |all: &[u64]| all.iter().skip(same.saturating_sub(3)).take(8).copied().collect();
        let (ours, theirs): (Vec<_>, Vec<_>) = (around(&decoded), around(&executed));
        assert!(
            decoded == executed,
            "{} decoded and {} executed differ after {same}:\n decoded {ours:x?}\nexecuted {theirs:x?}",
            decoded.len(),
            executed.len()
        );
    }

    /// Strikes each window's instructions from the log, and gives the addresses that are left.
    ///
    /// It panics unless every window consists of instructions that ran in that order during its
    /// time and that no other window has, and unless its `total` is their number.
    #[track_caller]
    pub fn outside_windows(mut self, recording: &Path) -> Vec<u64> {
        let mut paths = Paths::default();
        let trace = Trace::open(recording, &Search::default()).unwrap();
        trace.decode(&Options::default(), &mut paths).unwrap();
        paths.0.sort_by_key(|path| path.0);
        let report =
            stdout_of(ptslice().args(["decode", "--json", "--clock", "tsc"]).arg(recording));
        let report: Value = serde_json::from_str(&report).unwrap();
        let windows = report["windows"].as_array().unwrap();
        assert!(!windows.is_empty() && windows.len() == paths.0.len());
        for (window, (_, pieces)) in windows.iter().zip(&paths.0) {
            let time = window["start_ns"].as_u64().unwrap_or(0)
                ..window["end_ns"].as_u64().unwrap_or(u64::MAX);
            let mut total = 0;
            for piece in pieces {
                let struck = self.strike(piece, &time);
                total +=
                    struck.unwrap_or_else(|| panic!("{recording:?}: this never ran: {window}"));
            }
            assert_eq!(window["instructions"]["total"], total, "{recording:?}: {window}");
        }
        let mut left = self.addresses();
        left.retain(|&address| address != STRUCK);
        left
    }

    /// Finds these blocks in a row, in a stretch that overlaps `time`. Gives their length.
    fn strike(&mut self, blocks: &[Block], time: &Range<u64>) -> Option<usize> {
        let length = blocks.iter().map(|block| usize::from(block.instructions)).sum();
        let is_them = |mut executed: &[u64]| {
            let mut starts_with = |block: &Block| {
                let ran = executed.split_off(..usize::from(block.instructions)).unwrap();
                ran.first() == Some(&block.address) && ran.last() == Some(&block.last)
            };
            blocks.iter().all(&mut starts_with)
        };
        for stretch in &mut self.0 {
            if stretch.tsc > time.end || stretch.end_tsc.is_some_and(|end| end < time.start) {
                continue;
            }
            if let Some(start) = stretch.addresses.windows(length).position(is_them) {
                stretch.addresses[start..start + length].fill(STRUCK);
                return Some(length);
            }
        }
        None
    }
}

/// No instruction of a log has this address.
const STRUCK: u64 = 0;

/// Each window's id and its blocks, in pieces that were traced without a pause.
#[derive(Default)]
struct Paths(Vec<(u64, Vec<Vec<Block>>)>);

impl Visitor for Paths {
    fn window(&mut self, window: Window, steps: Option<Vec<Step>>) -> Verdict {
        let mut pieces = vec![Vec::new()];
        for step in steps.expect("they were asked for") {
            match step {
                Step::Block(block) => pieces.last_mut().unwrap().push(block),
                Step::Pause | Step::Gap(_) => pieces.push(Vec::new()),
                _ => {}
            }
        }
        pieces.retain(|piece| !piece.is_empty());
        self.0.push((window.id, pieces));
        Verdict::Count
    }

    fn wants_steps(&mut self, _: u64) -> bool {
        true
    }
}
