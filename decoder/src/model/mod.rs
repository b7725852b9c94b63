//! The types that several stages share, and that the crate's users see. They depend on no stage.

mod branch;
mod crash;
mod folded;
mod gap;
mod location;
mod options;
mod position;
mod profile;
mod report;
mod shape;
mod step;
mod step_pool;
mod view;
mod window;

pub use branch::Branch;
pub use crash::Crash;
pub use folded::{FoldedSteps, Piece};
pub use gap::{Cause, Gap};
pub use location::{Location, Object};
pub use options::{Cut, Engine, Options, Verdict, Visitor};
pub use position::Position;
pub use profile::{Context, HotFunction, Profile};
pub use ptslice_kernel::{Class, Classes};
pub use report::{CacheCounts, Report, Totals};
pub use shape::{Shape, ShapeMember};
pub use step::{Block, Entry, Function, Step};
pub use view::View;
pub use window::{Argument, Branches, Instructions, Problem, Window};

pub(crate) use options::Caching;
pub(crate) use step_pool::{StepFolder, StepPool};
pub(crate) use view::{Mode, is_kernel};
