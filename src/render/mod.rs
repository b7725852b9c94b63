//! Turning the libraries' data into text, JSON and other files.

pub mod clock;
pub mod doctor;
pub mod list;
pub mod sampled;
pub mod stat;
