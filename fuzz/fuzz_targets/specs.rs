#![no_main]

// The command has no library of its parsers, so their files are included, with much that is unused.
#[allow(unused)]
#[path = "../../src"]
mod command {
    pub mod exit;
    pub mod linux;
    pub mod terminal;

    #[path = "record/plan/condition.rs"]
    pub mod condition;
    #[path = "stat/events.rs"]
    pub mod events;
    #[path = "record/plan/spec.rs"]
    pub mod spec;
}

mod linux {
    pub use crate::command::linux::*;

    /// Stands in for the real one, so that no input reaches the machine's tracefs.
    pub mod tracefs {
        pub struct Tracefs;

        impl Tracefs {
            pub fn open() -> anyhow::Result<Self> {
                Ok(Self)
            }

            pub fn tracepoint(self, _name: &str) -> anyhow::Result<Self> {
                Ok(self)
            }

            pub fn attr(self) -> super::event::Attr {
                super::event::attr(super::event::abi::PERF_TYPE_TRACEPOINT, 1)
            }
        }
    }
}

use command::{condition, events, exit, spec, terminal};
use linux::pmu::Pmu;
use ptslice_decoder::{records, syscall};
use std::sync::LazyLock;

static PMUS: LazyLock<[Pmu; 1]> =
    LazyLock::new(|| [Pmu::at(concat!(env!("CARGO_MANIFEST_DIR"), "/pmu/cpu").as_ref()).unwrap()]);

libfuzzer_sys::fuzz_target!(init: ptslice_fuzz::seed("specs"), |text: &str| {
    let _ = (text.parse::<spec::Spec>(), text.parse::<spec::Function>());
    let _ = (syscall::Syscall::parse(text), syscall::parse_errno(text));
    let _ = linux::target::parse_duration(text);
    for format in records::events(&ptslice_fuzz::UNAME).filter_map(|event| event.2) {
        let _ = condition::translate(text, format);
    }
    // Terms are names of files in the PMU's directory.
    if !text.contains("..") {
        let _ = events::parse_list(text, &*PMUS);
    }
});
