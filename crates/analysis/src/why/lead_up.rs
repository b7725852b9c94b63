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
    let mut latest = Latest::default();
    for block in branches.take(MAX_BRANCHES) {
        latest.add_earlier(&sources.frames(block.view, block.last)?);
        if latest.0.len() == MAX_LINES {
            break;
        }
    }
    Ok(latest.0.iter().rev().map(|frame| SourceLine::new(sources, frame)).collect())
}

/// Each line once, the latest first.
#[derive(Default)]
struct Latest(Vec<Frame>);

impl Latest {
    fn add_earlier(&mut self, innermost_first: &[Frame]) {
        let frame = telling(innermost_first, |frame| frame);
        if let Some(frame) = frame.filter(|frame| frame.line != 0 && !self.0.contains(frame)) {
            self.0.push(frame.clone());
        }
    }
}

/// Of an instruction's inlined functions, the innermost that is no header's helper such as `test_bit`.
pub fn telling<T>(innermost_first: &[T], frame_of: impl Fn(&T) -> &Frame) -> Option<&T> {
    let outside_headers = innermost_first.iter().find(|each| !frame_of(each).file.ends_with(".h"));
    outside_headers.or(innermost_first.last())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_branch_is_told_by_its_innermost_line_outside_headers_and_only_once() {
        let at =
            |file: &str, line| Frame { function: None, file: file.into(), path: file.into(), line };
        let mut latest = Latest::default();
        latest.add_earlier(&[at("bitops.h", 7), at("open.c", 20), at("open.c", 90)]);
        latest.add_earlier(&[at("open.c", 20), at("open.c", 90)]);
        latest.add_earlier(&[at("open.c", 0)]);
        latest.add_earlier(&[]);
        latest.add_earlier(&[at("bitops.h", 7), at("fs.h", 3)]);
        assert_eq!(latest.0, [at("open.c", 20), at("fs.h", 3)]);
    }
}
