//! The source lines of the last few branches up to a decision.

use crate::place::SourceLine;
use crate::source::{Frame, Sources};
use anyhow::Result;
use ptslice_decoder::Block;

const MAX_LINES: usize = 5;
/// A loop repeats its lines, and is not gone through to its start.
const MAX_BRANCHES: usize = 200;

/// In the order in which they ran. `branches` end in conditional jumps, and come the latest first.
pub fn lines<'b>(
    sources: &mut Sources<'_>,
    branches: impl Iterator<Item = &'b Block>,
) -> Result<Vec<SourceLine>> {
    let mut lines: Vec<SourceLine> = Vec::new();
    for block in branches.take(MAX_BRANCHES) {
        let frames = sources.frames(block.view, block.last)?;
        let Some(frame) = telling(&frames, |frame| frame) else { break };
        if frame.line != 0 && lines.iter().all(|line| line.frame != *frame) {
            lines.push(SourceLine::new(sources, frame));
        }
        if lines.len() == MAX_LINES {
            break;
        }
    }
    lines.reverse();
    Ok(lines)
}

/// Of an instruction's inlined functions, the innermost that is no header's helper such as `test_bit`.
pub fn telling<T>(innermost_first: &[T], frame_of: impl Fn(&T) -> &Frame) -> Option<&T> {
    let outside_headers = innermost_first.iter().find(|each| !frame_of(each).file.ends_with(".h"));
    outside_headers.or(innermost_first.last())
}
