//! An instruction that ran, as views name it: by symbol and offset, and by source line if there is one.

use crate::code;
use crate::source::{Frame, Sources};
use anyhow::Result;
use ptslice_decoder::{Block, Trace};

/// An instruction that ran.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Place {
    /// Such as `vfs_read+0x1c`.
    pub name: String,
    /// In AT&T syntax.
    pub instruction: String,
    /// Where it lay.
    pub address: u64,
    /// The symbol that it lies in, which may be a function's `.cold` part.
    pub symbol: String,
    /// From the start of that symbol.
    pub offset: u64,
    /// The innermost inlined function first; none without debug information.
    pub source: Vec<SourceLine>,
}

/// A line of source.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SourceLine {
    /// Its function, file and number.
    pub frame: Frame,
    /// Its text, if the file is at hand.
    pub text: Option<String>,
}

impl SourceLine {
    pub(crate) fn new(sources: &mut Sources<'_>, frame: &Frame) -> Self {
        Self { frame: frame.clone(), text: sources.text(frame).map(|text| text.trim().into()) }
    }
}

impl Place {
    /// `address` is one of `block`'s.
    pub(crate) fn new(
        trace: &Trace,
        sources: &mut Sources<'_>,
        block: &Block,
        address: u64,
    ) -> Result<Self> {
        let frames = sources.frames(block.view, address)?;
        let instruction = code::instruction_at(trace, block.view, address);
        Ok(Self {
            name: code::symbolic(trace, block.view, address),
            instruction: code::text_of(trace, block.view, &instruction),
            address,
            symbol: block.symbol.name.clone(),
            offset: address.wrapping_sub(block.symbol_start),
            source: frames.iter().map(|frame| SourceLine::new(sources, frame)).collect(),
        })
    }
}
