//! What the corpus expects of one call. tests/workloads/failures/case.h explains the notation.

use crate::items;
use serde_json::Value;

pub struct Case {
    pub name: String,
    pub tid: u64,
    /// Whether the call failed with the errno that was planned.
    pub went_as_planned: bool,
    errno: u64,
    functions: Vec<String>,
    /// Each part of the deciding condition, with the names that it may go by.
    cause: Vec<Vec<String>>,
}

/// How much of a cause an answer names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Named {
    All,
    Some,
    Nothing,
}

impl Case {
    /// From a line that the workload printed.
    pub fn parse(line: &str) -> Self {
        let [name, tid, errno, actual, functions, cause] = line.split('\t').collect::<Vec<_>>()[..]
        else {
            panic!("this is no case: {line}")
        };
        let split = |text: &str, at| text.split(at).map(String::from).collect();
        Self {
            name: name.into(),
            tid: tid.parse().unwrap(),
            went_as_planned: errno == actual,
            errno: errno.parse().unwrap(),
            functions: split(functions, ' '),
            cause: cause.split(' ').map(|part| split(part, '|')).collect(),
        }
    }

    /// Whether a symbol is the function that makes the errno, or one that it may be inlined into.
    pub fn is_made_in(&self, symbol: &str) -> bool {
        let function = symbol.split('.').next().unwrap();
        let wrapped = ["__x64_", "__se_", "__do_"].iter().find_map(|it| function.strip_prefix(it));
        self.functions.iter().any(|name| name == function || Some(&**name) == wrapped)
    }

    /// A compiler may write a callee's errno again in the caller, so every origin of that number counts.
    pub fn is_placed_by(&self, answer: &Value) -> bool {
        let mut same = origins(answer).filter(|origin| origin["errno"] == answer["errno"]);
        answer["errno_number"] == self.errno
            && same.any(|origin| origin["function"].as_str().is_some_and(|it| self.is_made_in(it)))
    }

    pub fn named_by(&self, answer: &Value) -> Named {
        let is_named = |part: &&Vec<String>| part.iter().any(|name| mentions(answer, name));
        match self.cause.iter().filter(is_named).count() {
            0 => Named::Nothing,
            count if count < self.cause.len() => Named::Some,
            _ => Named::All,
        }
    }
}

/// The returned errno's, and those of the errnos that it was translated from.
pub fn origins(answer: &Value) -> impl Iterator<Item = &Value> {
    std::iter::once(answer).chain(items(&answer["translated_from"]))
}

fn mentions(answer: &Value, name: &str) -> bool {
    if name == "fault" {
        return origins(answer).any(|origin| origin["faulted_in"].is_string());
    }
    let mut operands = items(&answer["because"]).iter().flat_map(|place| items(&place["operands"]));
    operands.any(|operand| is_operand(operand, name))
}

fn is_operand(operand: &Value, name: &str) -> bool {
    let given = operand["name"].as_str().unwrap_or_default();
    match operand["origin"].as_str().unwrap() {
        "argument" => name == format!("arg{}", operand["argument"]),
        "user" => name == "user",
        "global" => name.strip_prefix("global:") == Some(given),
        // The members of a union come together, as in `inode.i_pipe|i_cdev`.
        "field" => given.split_once('.').is_some_and(|(holder, members)| {
            members.split('|').any(|member| name == format!("{holder}.{member}"))
        }),
        _ => false,
    }
}
