//! One instant on perf's clock, or on all clocks.

use super::json;
use ptslice_clock::ClockSample;
use serde_json::{Map, json};
use std::io::{self, Write};

pub fn write_perf_time(out: &mut dyn Write, sample: &ClockSample) -> io::Result<()> {
    writeln!(out, "{}", seconds(sample.perf))
}

pub fn write_all(out: &mut dyn Write, sample: &ClockSample) -> io::Result<()> {
    for (name, ns) in named_times(sample) {
        writeln!(out, "{name:<14}{:>21} s", seconds(ns))?;
    }
    writeln!(out, "{:<14}{:>21} ticks", "tsc", sample.tsc)?;
    writeln!(out, "{:<14}{:>21} ns", "uncertainty", sample.uncertainty_ns)
}

/// Each number comes as a string too, for readers that would round it.
pub fn write_json(out: &mut dyn Write, sample: &ClockSample) -> anyhow::Result<()> {
    let mut object = Map::new();
    let times =
        named_times(sample).map(|(name, ns)| (format!("{}_ns", name.replace('-', "_")), ns));
    for (key, value) in times.into_iter().chain([("tsc".into(), sample.tsc)]) {
        object.insert(format!("{key}_str"), json!(value.to_string()));
        object.insert(key, json!(value));
    }
    object.insert("uncertainty_ns".into(), json!(sample.uncertainty_ns));
    json::write_indented(&object, out)
}

fn named_times(sample: &ClockSample) -> [(&'static str, u64); 5] {
    [
        ("perf", sample.perf),
        ("monotonic", sample.monotonic),
        ("monotonic-raw", sample.monotonic_raw),
        ("boottime", sample.boottime),
        ("realtime", sample.realtime),
    ]
}

fn seconds(ns: u64) -> String {
    format!("{}.{:09}", ns / 1_000_000_000, ns % 1_000_000_000)
}
