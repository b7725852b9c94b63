//! Reading each export with a program that isn't ours.

use crate::case::{Counts, sum_by_name};
use crate::support::stdout_of;
use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

pub fn number(text: &str) -> u64 {
    text.replace(',', "").parse().unwrap_or_else(|_| panic!("`{text}` is no number"))
}

pub fn folded(text: &str) -> Counts {
    let lines = text.lines().map(|line| line.rsplit_once(' ').unwrap());
    sum_by_name(lines.map(|(stack, count)| (stack.rsplit(';').next().unwrap(), number(count))))
}

pub fn csv(text: &str) -> Vec<BTreeMap<String, String>> {
    csv::Reader::from_reader(text.as_bytes()).deserialize().map(Result::unwrap).collect()
}

/// callgrind_annotate's report, and the counts in its table of functions.
pub fn callgrind(file: &Path, flags: &[&str]) -> (String, Counts) {
    let mut command = Command::new("callgrind_annotate");
    let output =
        command.args(["--threshold=100", "--show-percs=no"]).args(flags).arg(file).output();
    let output = output.expect("valgrind is installed");
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    let report = String::from_utf8(output.stdout).unwrap();
    let table = report.lines().skip_while(|line| !line.ends_with("file:function")).skip(2);
    let counts = sum_by_name(table.take_while(|line| !line.is_empty()).map(|line| {
        let (count, place) = line.trim_start().split_once(' ').unwrap();
        (place.split_once(':').unwrap().1.rsplit_once(" [").unwrap().0, number(count))
    }));
    (report, counts)
}

pub fn xpath(file: &Path, query: &str) -> String {
    stdout_of(Command::new("xmllint").args(["--xpath", query]).arg(file))
}

#[derive(Debug, Default)]
pub struct Slice {
    pub name: String,
    pub category: String,
    pub start: u64,
    pub end: u64,
    pub depth: usize,
    /// Its length less that of the slices in it.
    pub own_length: u64,
    pub arguments: BTreeMap<String, String>,
}

/// A Perfetto trace's slices and instants as protoc parses them, nested the way Perfetto does it.
/// Strings keep protoc's escapes.
pub fn perfetto(file: &Path) -> Vec<Slice> {
    let mut protoc = Command::new("protoc");
    protoc.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/export"));
    protoc.args(["--decode=Trace", "perfetto.proto"]).stdin(std::fs::File::open(file).unwrap());
    let text = stdout_of(&mut protoc);
    let (mut events, mut open) = (Vec::new(), BTreeMap::<&str, Vec<Slice>>::new());
    for packet in text.split("\npacket {") {
        let fields = packet.lines().filter_map(|line| line.split_once(": "));
        let (mut slice, mut kind, mut track, mut argument) = (Slice::default(), "", "", "");
        for (key, value) in fields.map(|(key, value)| (key, value.trim_matches('"'))) {
            match key.trim() {
                "uuid" => assert!(open.insert(value, Vec::new()).is_none()),
                "timestamp" => (slice.start, slice.end) = (number(value), number(value)),
                "type" => kind = value,
                "track_uuid" => track = value,
                "categories" => slice.category = value.into(),
                "uint_value" | "string_value" => argument = value,
                "name" if kind.is_empty() => {
                    drop(slice.arguments.insert(value.into(), argument.into()))
                }
                "name" => slice.name = value.into(),
                key => assert!(key.parse::<u32>().is_err(), "field {key} is unknown"),
            }
        }
        events.extend((!kind.is_empty()).then_some((kind, track, slice)));
    }
    events.sort_by_key(|event| event.2.start);
    let mut slices = Vec::new();
    for (kind, track, event) in events {
        let stack = open.get_mut(track).expect("the track is described");
        match kind {
            "BEGIN" => stack.push(Slice { depth: stack.len(), ..event }),
            "END" => {
                let mut slice = stack.pop().expect("a slice is open");
                let length = event.end - slice.start;
                (slice.end, slice.own_length) = (event.end, slice.own_length.wrapping_add(length));
                slice.arguments.extend(event.arguments);
                if let Some(parent) = stack.last_mut() {
                    parent.own_length = parent.own_length.wrapping_sub(length);
                }
                slices.push(slice);
            }
            _ => slices.push(event),
        }
    }
    assert!(open.values().all(Vec::is_empty), "every slice ends");
    slices
}
