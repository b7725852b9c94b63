//! The forest of call trees, as the script reads it.

use crate::render::export::flamegraph::colour;
use crate::render::wording;
use ptslice_analysis::profile::contexts::MAX_DEPTH;
use ptslice_analysis::profile::forest::{Forest, Frame, Subtree};
use ptslice_decoder::{Class, Function, Profile};
use ptslice_text::{grouped, printable};
use serde::Serialize;

#[derive(Serialize)]
pub struct Trees {
    frames: Vec<FrameRow>,
    subtrees: Vec<SubtreeRow>,
    /// The root of all counted windows together.
    profile: usize,
    legend: Vec<Swatch>,
}

#[derive(Serialize)]
struct FrameRow {
    /// A class, or `root`, `gap` or `deep`.
    kind: &'static str,
    name: String,
    colour: Option<String>,
}

/// The frame, the calls, the self and inclusive instructions, and the children. These are too many
/// to have keys.
#[derive(Serialize)]
struct SubtreeRow(usize, u64, u64, u64, Vec<usize>);

#[derive(Serialize)]
struct Swatch {
    kind: &'static str,
    colour: String,
}

impl Trees {
    pub fn new(mut forest: Forest, profile: &Profile) -> Self {
        let swatch = |&class: &Class| Swatch { kind: class.name(), colour: colour(class, "") };
        Self {
            profile: forest.add_profile(profile),
            frames: forest.frames.all().iter().map(frame_row).collect(),
            subtrees: forest.subtrees.all().iter().map(subtree_row).collect(),
            legend: Class::ALL.iter().map(swatch).collect(),
        }
    }
}

/// The page knows a function by this name alone.
pub fn function_name(function: &Function) -> String {
    printable(&wording::function(function)).into()
}

fn frame_row(frame: &Frame) -> FrameRow {
    let plain = |kind, name| FrameRow { kind, name, colour: None };
    match frame {
        Frame::Root => plain("root", "all".into()),
        Frame::Gap(cause) => plain("gap", format!("gap: {}", cause.explanation())),
        Frame::TooDeep => plain("deep", format!("calls deeper than {}", grouped(MAX_DEPTH as u64))),
        Frame::Function { name, class } => {
            FrameRow { kind: class.name(), name: name.clone(), colour: Some(colour(*class, name)) }
        }
    }
}

fn subtree_row(subtree: &Subtree) -> SubtreeRow {
    let Subtree { frame, calls, self_instructions, inclusive, children } = subtree.clone();
    SubtreeRow(frame, calls, self_instructions, inclusive, children.into_vec())
}
