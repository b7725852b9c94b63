//! How often each block of code ran and each call was made. It grows with the code, not the trace.

use crate::Recording;
use crate::call::{Call, Invocation, Item};
use anyhow::Result;
use ptslice_decoder::{Block, Entry, Function, View};
use rustc_hash::FxHashMap;
use std::sync::Arc;

#[derive(Default)]
pub struct Executed {
    pub blocks: FxHashMap<BlockKey, BlockCount>,
    pub calls: FxHashMap<CallKey, CallCount>,
}

/// The functions are pointers, which tell those of the same name apart.
#[derive(PartialEq, Eq, Hash)]
pub struct BlockKey {
    function: *const Function,
    address: u64,
    bytes: u16,
    site: Option<u64>,
}

#[derive(PartialEq, Eq, Hash)]
pub struct CallKey {
    caller: *const Function,
    site: Option<u64>,
    callee: *const Function,
}

pub struct BlockCount {
    /// The one that was running.
    pub function: Arc<Function>,
    pub block: Block,
    /// For a thunk, the function's instruction that went there.
    pub site: Option<u64>,
    pub times: u64,
    pub taken: u64,
}

pub struct CallCount {
    pub caller: Arc<Function>,
    pub callee: Arc<Function>,
    pub site: Option<(View, u64)>,
    pub times: u64,
    pub inclusive: u64,
}

impl Executed {
    /// Of the included classes in these windows.
    pub fn of(recording: &Recording, ids: &[u64]) -> Result<Self> {
        let mut executed = Self::default();
        recording.replay(ids, |window, steps| {
            let call = Call::new(window, &steps, recording.options.included);
            let mut inclusive = Vec::new();
            for subtree in call.distinct() {
                inclusive.push(executed.add(subtree, &inclusive));
            }
            Ok(())
        })?;
        Ok(executed)
    }

    /// `inclusive` has the instructions in and under each earlier subtree. Returns those of this one.
    fn add(&mut self, subtree: Invocation<'_>, inclusive: &[u64]) -> u64 {
        if !subtree.is_covered() {
            return 0;
        }
        let (mut sum, mut site) = (0, None);
        for item in subtree.items() {
            match item {
                Item::Block(block, _) => {
                    self.add_block(subtree, block, site);
                    sum += u64::from(block.instructions);
                    if !block.is_thunk {
                        site = Some(block);
                    }
                }
                Item::Child(child) => {
                    // As in the profile, an interrupt is no callee of what it hit.
                    let is_callee =
                        |one: &Invocation<'_>| one.entry != Entry::Interrupt || one.is_fault();
                    for callee in child.outermost_covered().into_iter().filter(is_callee) {
                        self.add_call(subtree, site, callee, inclusive[callee.subtree_id()]);
                        sum += inclusive[callee.subtree_id()];
                    }
                }
            }
        }
        sum
    }

    fn add_block(&mut self, running: Invocation<'_>, block: &Block, before: Option<&Block>) {
        let site = if block.is_thunk { before.map(|before| before.last) } else { None };
        let function = &running.function;
        let key = BlockKey {
            function: Arc::as_ptr(function),
            address: block.address,
            bytes: block.bytes,
            site,
        };
        let count = self.blocks.entry(key).or_insert_with(|| BlockCount {
            function: function.clone(),
            block: block.clone(),
            site,
            times: 0,
            taken: 0,
        });
        count.times += running.times;
        if block.taken {
            count.taken += running.times;
        }
    }

    fn add_call(
        &mut self,
        caller: Invocation<'_>,
        site: Option<&Block>,
        callee: Invocation<'_>,
        inclusive: u64,
    ) {
        let key = CallKey {
            caller: Arc::as_ptr(&caller.function),
            site: site.map(|site| site.last),
            callee: Arc::as_ptr(&callee.function),
        };
        let count = self.calls.entry(key).or_insert_with(|| CallCount {
            caller: caller.function.clone(),
            callee: callee.function.clone(),
            site: site.map(|site| (site.view, site.last)),
            times: 0,
            inclusive: 0,
        });
        if callee.entry != Entry::Return {
            count.times += caller.times;
        }
        count.inclusive += inclusive * caller.times;
    }
}
