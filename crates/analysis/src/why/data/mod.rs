//! Answers from logged values: back from a result to where it was made, and from the condition that
//! chose it to the data that this looked at.

mod answerer;
mod bits;
mod builder;
mod call;
mod choice;
mod comparison;
mod condition;
mod expression;
mod names;
mod noise;
mod operands;
mod other_way;
mod reasons;
mod recorder;
mod search;
mod subject;
mod tape;
mod term;
mod trail;
mod window;
mod words;

pub use window::Replayed;
