//! Turning the libraries' data into text, JSON and other files.

pub mod sampled;
