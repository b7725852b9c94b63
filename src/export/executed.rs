//! How often each block of code ran and each call was made. It grows with the code, not the trace.

use super::steps::{self, Ids, Sieve};
use super::subject::Subject;
use anyhow::Result;
use iced_x86::{Decoder, DecoderOptions, Instruction};
use ptslice_decoder::{Block, Class, Classes, Entry, Function, Step, Trace, View};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// The steps of a window with this many instructions take about 200 MB.
pub const LARGEST_WINDOW: u64 = 20_000_000;

/// Tells functions of the same name apart.
pub type FunctionKey = *const Function;

#[derive(Default)]
pub struct Executed {
    /// By the running function, the address, the length, and the site that a thunk works for.
    pub runs: FxHashMap<(FunctionKey, u64, u16, u64), Run>,
    /// By the caller, the site and the callee.
    pub calls: FxHashMap<(FunctionKey, u64, FunctionKey), Call>,
}

pub struct Run {
    pub function: Arc<Function>,
    pub block: Block,
    /// For a thunk, the function's instruction that went there.
    pub site: Option<u64>,
    pub times: u64,
    pub taken: u64,
}

pub struct Call {
    pub caller: Arc<Function>,
    pub callee: Arc<Function>,
    pub site: Option<(View, u64)>,
    pub times: u64,
    pub inclusive: u64,
}

struct Frame<'a> {
    function: &'a Arc<Function>,
    entry: Entry,
    class: Class,
    /// Its last instruction so far, thunks aside.
    site: Option<(View, u64)>,
    inclusive: u64,
}

impl Executed {
    pub fn of(subject: &Subject<'_>, ids: &Ids) -> Result<Self> {
        let mut executed = Self::default();
        steps::replay(subject, ids, &mut |_, steps| {
            executed.add(steps, subject.input.options.included);
            Ok(())
        })?;
        Ok(executed)
    }

    fn add(&mut self, steps: &[Step], included: Classes) {
        let (mut sieve, mut stack) = (Sieve::new(included), Vec::<Frame<'_>>::new());
        for step in steps.iter().filter(|step| sieve.passes(step)) {
            match (step, stack.last_mut()) {
                (&Step::Enter { ref function, entry, class, .. }, _) => {
                    stack.push(Frame { function, entry, class, site: None, inclusive: 0 });
                }
                (Step::Block(block), Some(top)) => self.add_block(top, block),
                (Step::Leave, _) => {
                    // As in the profile, an interrupt is no callee of what it hit.
                    let is_callee =
                        |left: &Frame| left.entry != Entry::Interrupt || left.class == Class::Fault;
                    if let Some((left, caller)) =
                        stack.pop().filter(is_callee).zip(stack.last_mut())
                    {
                        self.add_call(caller, &left);
                    }
                }
                _ => {}
            }
        }
    }

    fn add_block(&mut self, top: &mut Frame<'_>, block: &Block) {
        let site = top.site.filter(|_| block.is_thunk).map(|site| site.1);
        let key = (Arc::as_ptr(top.function), block.address, block.bytes, site.unwrap_or(0));
        let run = self.runs.entry(key).or_insert_with(|| Run {
            function: top.function.clone(),
            block: block.clone(),
            site,
            times: 0,
            taken: 0,
        });
        run.times += 1;
        run.taken += u64::from(block.taken);
        top.inclusive += u64::from(block.instructions);
        if !block.is_thunk {
            top.site = Some((block.view, block.last));
        }
    }

    fn add_call(&mut self, caller: &mut Frame<'_>, left: &Frame<'_>) {
        let site = caller.site;
        let key = (
            Arc::as_ptr(caller.function),
            site.map_or(0, |site| site.1),
            Arc::as_ptr(left.function),
        );
        let call = self.calls.entry(key).or_insert_with(|| {
            let (caller, callee) = (caller.function.clone(), left.function.clone());
            Call { caller, callee, site, times: 0, inclusive: 0 }
        });
        call.times += u64::from(left.entry != Entry::Return);
        call.inclusive += left.inclusive;
        caller.inclusive += left.inclusive;
    }
}

pub fn disassemble(trace: &Trace, view: View, address: u64, bytes: usize) -> Vec<Instruction> {
    let code = trace.code(view, address, bytes);
    Decoder::with_ip(view.bitness(), &code, address, DecoderOptions::NONE).into_iter().collect()
}

/// The address of each of a block's instructions.
pub fn addresses(trace: &Trace, block: &Block) -> impl Iterator<Item = u64> {
    let known = disassemble(trace, block.view, block.address, block.bytes.into());
    let known = known.into_iter().map(|instruction| instruction.ip());
    known.chain(std::iter::repeat(block.last)).take(block.instructions.into())
}
