//! Turning the libraries' data into text, JSON and other files.

pub mod browse;
pub mod clock;
pub mod cost;
pub mod decode;
pub mod diff;
pub mod doctor;
pub mod export;
mod head;
pub mod json;
pub mod list;
mod objects;
mod place;
pub mod progress;
pub mod sampled;
pub mod show;
pub mod stat;
mod table;
pub mod terminal;
pub mod why;
pub mod wording;
