//! What the decoder says ran in each window, and whether the emulator agrees.

use crate::support::{ExecutionLog, Stretch};
use iced_x86::{Decoder, DecoderOptions};
use ptslice_decoder::{
    Block, Function, Options, Search, Step, Trace, Verdict, View, Visitor, Window, records,
};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::path::Path;

/// Where x86-64 Linux puts modules and all other code that it makes.
const MODULE_AREA: u64 = 0xffff_ffff_c000_0000;

#[derive(Debug, PartialEq)]
pub struct Flow {
    pub window: Window,
    /// Every instruction's address, cut where the trace paused.
    pub pieces: Vec<Vec<u64>>,
    /// What ran outside the core kernel, as `module:function`.
    pub names: BTreeSet<String>,
}

pub struct Flows {
    trace: Trace,
    /// In order of id.
    pub all: Vec<Flow>,
}

impl Flows {
    pub fn of(recording: &Path) -> Self {
        let trace = Trace::open(recording, &Search::default()).unwrap();
        let mut collector =
            Collector { trace: &trace, flows: Vec::new(), blocks: FxHashMap::default() };
        trace.decode(&Options::default(), &mut collector).unwrap();
        let mut all = collector.flows;
        all.sort_by_key(|flow| flow.window.id);
        Self { trace, all }
    }

    pub fn complete(&self) -> impl Iterator<Item = &Flow> {
        self.all.iter().filter(|flow| flow.window.is_complete())
    }

    pub fn named(&self, syscall: &str) -> Vec<&Flow> {
        self.all.iter().filter(|flow| *flow.window.name == *syscall).collect()
    }

    /// Asserts that each piece of each complete window ran, with nothing left out, during that window.
    pub fn assert_exact(&self, log: &ExecutionLog) {
        let clock = records::tsc_conversion(&self.trace).unwrap().conversion().unwrap();
        for Flow { window, pieces, .. } in self.complete() {
            let is_during = |stretch: &&Stretch| {
                clock.perf_time(stretch.tsc) <= window.end_ns.unwrap()
                    && stretch.end_tsc.map(|tsc| clock.perf_time(tsc)) >= window.start_ns
            };
            let stretches: Vec<_> = log.0.iter().filter(is_during).collect();
            for (index, piece) in pieces.iter().enumerate() {
                // The trace may have been on before the call, and may stay on after it.
                let is_in = |stretch: &&Stretch| match (index == 0, index + 1 == pieces.len()) {
                    (false, false) => stretch.addresses == *piece,
                    (true, false) => stretch.addresses.ends_with(piece),
                    (false, true) => stretch.addresses.starts_with(piece),
                    (true, true) => stretch.addresses.windows(piece.len()).any(|ran| ran == piece),
                };
                assert!(stretches.iter().any(is_in), "piece {index} never ran: {window:?}");
            }
            let total = pieces.iter().map(Vec::len).sum::<usize>() as u64;
            assert!(total > 0 && window.instructions.total == total, "{window:?}");
        }
    }
}

struct Collector<'a> {
    trace: &'a Trace,
    flows: Vec<Flow>,
    /// The addresses in each block, by its view, start and size.
    blocks: FxHashMap<(View, u64, u16), Vec<u64>>,
}

impl Visitor for Collector<'_> {
    fn window(&mut self, mut window: Window, steps: Option<Vec<Step>>) -> Verdict {
        let (mut pieces, mut names) = (vec![Vec::new()], BTreeSet::new());
        for step in steps.unwrap() {
            match step {
                Step::Block(block) => {
                    let key = (block.view, block.address, block.bytes);
                    let addresses =
                        self.blocks.entry(key).or_insert_with(|| addresses_in(self.trace, &block));
                    pieces.last_mut().unwrap().extend(&*addresses);
                    if block.address >= MODULE_AREA {
                        names.insert(name_of(&block.symbol));
                    }
                }
                Step::Pause | Step::Gap(_) => pieces.push(Vec::new()),
                _ => {}
            }
        }
        // This estimate depends a little on when the code changed.
        window.own_ns = None;
        pieces.retain(|piece| !piece.is_empty());
        self.flows.push(Flow { window, pieces, names });
        Verdict::Skip
    }

    fn wants_steps(&mut self, _id: u64) -> bool {
        true
    }
}

fn addresses_in(trace: &Trace, block: &Block) -> Vec<u64> {
    let code = trace.code(block.view, block.address, block.bytes.into());
    let decoder = Decoder::with_ip(64, &code, block.address, DecoderOptions::NONE);
    decoder.into_iter().map(|instruction| instruction.ip()).collect()
}

fn name_of(function: &Function) -> String {
    format!("{}:{}", function.module.as_deref().unwrap_or_default(), function.name)
}
