//! The grammar of triggers, as `--start`, `--stop` and `-f` take them.

use ptslice_text::parse_number;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::str::FromStr;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spec {
    pub trigger: Trigger,
    pub condition: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Trigger {
    Tracepoint(String),
    Probe { function: Function, point: ProbePoint },
    Breakpoint { address: String, length: Option<u64>, access: Access },
}

/// Where in a function a probe sits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ProbePoint {
    /// So many bytes after its entry.
    Offset(u64),
    Return,
}

impl ProbePoint {
    pub fn offset(self) -> u64 {
        match self {
            Self::Offset(offset) => offset,
            Self::Return => 0,
        }
    }
}

/// A function in the kernel or in a file. A file's may also be named by its address.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Function {
    pub file: Option<PathBuf>,
    pub name: String,
}

/// The numbers are the attr's `bp_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Access {
    Write = 2,
    ReadOrWrite = 3,
    Execute = 4,
}

impl FromStr for Function {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // The first colon, because a C++ or Rust name holds more of them.
        let (file, name) = text.split_once(':').map_or((None, text), |(f, name)| (Some(f), name));
        let is_symbol = |c: char| c.is_ascii_alphanumeric() || "_.$".contains(c);
        if name.is_empty() || file == Some("") || file.is_none() && !name.chars().all(is_symbol) {
            return Err("expected a kernel function, or FILE:FUNCTION".into());
        }
        Ok(Self { file: file.map(Into::into), name: name.into() })
    }
}

impl FromStr for Spec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (trigger, condition) =
            text.split_once(" if ").map_or((text, None), |(t, c)| (t, Some(c.to_owned())));
        let trigger = match trigger.trim().split_once(':') {
            Some((kind @ ("kprobe" | "kretprobe" | "uprobe" | "uretprobe"), place)) => {
                probe(kind, place)?
            }
            Some(("mem", _)) if condition.is_some() => {
                return Err("a breakpoint has no fields for a condition".into());
            }
            Some(("mem", place)) => breakpoint(place)?,
            Some(("tracepoint", name)) if name.contains(':') => Trigger::Tracepoint(name.into()),
            Some(_) => Trigger::Tracepoint(trigger.trim().into()),
            None => {
                return Err("expected SYSTEM:EVENT, kprobe:FUNCTION, kretprobe:FUNCTION, \
                            uprobe:FILE:FUNCTION, uretprobe:FILE:FUNCTION or mem:ADDRESS"
                    .into());
            }
        };
        Ok(Self { trigger, condition })
    }
}

fn probe(kind: &str, place: &str) -> Result<Trigger, String> {
    let with_offset = place.rsplit_once('+').and_then(|(at, n)| Some((at, parse_number(n)?)));
    let (place, offset) = with_offset.unwrap_or((place, 0));
    let function: Function = place.parse()?;
    let in_file = kind.starts_with('u');
    if function.file.is_some() != in_file {
        return Err(format!("expected {kind}:{}FUNCTION", if in_file { "FILE:" } else { "" }));
    }
    let point = match offset {
        _ if !kind.contains("ret") => ProbePoint::Offset(offset),
        0 => ProbePoint::Return,
        _ => return Err("a return probe takes no offset".into()),
    };
    Ok(Trigger::Probe { function, point })
}

fn breakpoint(place: &str) -> Result<Trigger, String> {
    let (place, access) = place.split_once(':').unwrap_or((place, "rw"));
    let access = match access {
        "w" => Access::Write,
        "rw" | "wr" => Access::ReadOrWrite,
        "x" => Access::Execute,
        _ => return Err("an x86 breakpoint's access is w, rw or x".into()),
    };
    let (address, length) = match place.split_once('/') {
        None => (place, None),
        Some((address, length)) => {
            let length = parse_number(length).filter(|n| [1, 2, 4, 8].contains(n));
            (address, Some(length.ok_or("a breakpoint's length is 1, 2, 4 or 8")?))
        }
    };
    Ok(Trigger::Breakpoint { address: address.into(), length, access })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_parses() {
        let parse = |text: &str| text.parse::<Spec>().unwrap();
        let spec = parse("sched:sched_switch if prev_pid == 1");
        assert_eq!(spec.trigger, Trigger::Tracepoint("sched:sched_switch".into()));
        assert_eq!(spec.condition.as_deref(), Some("prev_pid == 1"));
        let function = Function { file: Some("/lib/libstdc++.so".into()), name: "a::b".into() };
        assert_eq!(
            parse("uprobe:/lib/libstdc++.so:a::b+0x10").trigger,
            Trigger::Probe { function, point: ProbePoint::Offset(16) }
        );
        assert_eq!(
            parse("mem:jiffies/8:w").trigger,
            Trigger::Breakpoint {
                address: "jiffies".into(),
                length: Some(8),
                access: Access::Write
            }
        );
    }

    #[test]
    fn nonsense_is_refused() {
        let bad =
            ["", "vfs_read", "kprobe:", "kprobe:a\nb", "uprobe:main", "kretprobe:f+4", "mem:1/3"];
        for text in bad.into_iter().chain(["kprobe:./app:f", "mem:1:r", "mem:1 if a == 1"]) {
            assert!(text.parse::<Spec>().is_err(), "{text}");
        }
    }
}
