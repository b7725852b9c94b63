//! Folded stacks: `outer;inner COUNT`. The format has no comments.

use super::subject::Subject;
use anyhow::Result;
use ptslice_analysis::profile::contexts::{ContextTree, MAX_DEPTH};
use ptslice_text::printable;
use std::io::Write;

pub fn write(subject: &mut Subject<'_>, out: &mut dyn Write) -> Result<()> {
    let tree = ContextTree::of_profile(&subject.decoded.report.profile, usize::MAX);
    let mut stack = Vec::new();
    for node in &tree.nodes {
        stack.truncate(node.depth);
        stack.push(frame(&node.function.name));
        let count = node.self_instructions + node.hidden;
        if count > 0 {
            writeln!(out, "{} {count}", stack.join(";"))?;
        }
    }
    if tree.hidden > 0 {
        subject.note(format!("calls deeper than {MAX_DEPTH} count for their caller at that depth"));
    }
    Ok(())
}

/// The format has no quoting: `;` would end the frame, and a last word that is a number would be
/// taken for the first count of a differential profile.
fn frame(name: &str) -> String {
    let name = printable(name).replace(';', ":");
    let is_number = |word: &str| word.chars().all(|c| c.is_ascii_digit() || c == '.');
    if name.split_whitespace().last().is_none_or(is_number) {
        name.replace(char::is_whitespace, "_")
    } else {
        name
    }
}

#[cfg(test)]
mod tests {
    use super::frame;

    #[test]
    fn a_name_is_one_frame_and_no_count() {
        assert_eq!(frame("<[u8; 4] as Eq>::eq\n"), "<[u8: 4] as Eq>::eq\\n");
        assert_eq!(frame("worker 12"), "worker_12");
    }
}
