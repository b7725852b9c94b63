//! A recording in the formats that other tools read.

pub mod callgrind;
pub mod csv;
pub mod flamegraph;
pub mod folded;
pub mod html;
pub mod lcov;
mod markup;
pub mod perfetto;
mod subject;

pub use subject::Subject;
