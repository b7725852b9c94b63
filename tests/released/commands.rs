//! Each released command, flag and JSON key is still there.

use crate::support::ptslice;
use crate::{read, released};
use serde_json::Value;
use std::collections::BTreeSet;

/// Flags are checked in order, and help at the end keeps the command from running.
fn is_accepted(command: &str, flag: &str) -> bool {
    let output =
        ptslice().args(command.split(' ').skip(1)).args([flag, "--help"]).output().unwrap();
    // commands.txt has `?` for a value of any form. Only that value may be found fault with.
    let complaint = String::from_utf8_lossy(&output.stderr);
    output.status.success() || flag.ends_with('?') && !complaint.contains("error: unexpected")
}

#[test]
fn every_command_takes_its_flags() {
    let commands = read("commands.txt");
    assert_eq!(commands.lines().count(), 19);
    for (command, flags) in commands.lines().map(|line| line.split_once(':').unwrap()) {
        for flag in flags.split_whitespace().chain(["-h"]) {
            assert!(is_accepted(command, flag), "`{command}` refuses {flag}");
        }
        assert!(!is_accepted(command, "--unheard-of=?"), "`{command}` takes anything");
    }
}

/// Adds the path of every key below `value`, such as `.windows[].id`, also with `=` and its type.
fn collect_keys(value: &Value, path: String, keys: &mut BTreeSet<String>) {
    match value {
        Value::Object(object) => object
            .iter()
            .for_each(|(key, inner)| collect_keys(inner, format!("{path}.{key}"), keys)),
        Value::Array(items) => {
            items.iter().for_each(|item| collect_keys(item, format!("{path}[]"), keys))
        }
        Value::Bool(_) => _ = keys.insert(format!("{path}=bool")),
        Value::Number(_) => _ = keys.insert(format!("{path}=number")),
        Value::String(_) => _ = keys.insert(format!("{path}=string")),
        Value::Null => {}
    }
    keys.insert(path);
}

/// A line of keys.txt has the arguments, a colon, the exit status and the keys.
fn assert_same_status_and_keys(command: &str) {
    let lines = read("keys.txt");
    let lines: Vec<_> = lines.lines().filter(|line| line.starts_with(command)).collect();
    assert!(!lines.is_empty());
    for (arguments, said) in lines.iter().map(|line| line.split_once(": ").unwrap()) {
        let output =
            ptslice().args(arguments.split(' ')).current_dir(released("..")).output().unwrap();
        let (status, expected) = said.split_once(' ').unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert_eq!(output.status.code(), status.parse().ok(), "{arguments}: {stderr}");
        let mut keys = BTreeSet::new();
        for object in serde_json::Deserializer::from_slice(&output.stdout).into_iter::<Value>() {
            let object = object.unwrap();
            collect_keys(&object, object["type"].as_str().unwrap_or("").into(), &mut keys);
        }
        let missing: Vec<_> = expected.split(' ').filter(|key| !keys.contains(*key)).collect();
        assert!(missing.is_empty(), "`{arguments}` lacks {missing:?}");
    }
}

#[test]
fn the_views_keep_their_json_keys() {
    ["decode", "why", "diff"].into_iter().for_each(assert_same_status_and_keys);
}

#[test]
#[ignore = "needs root"]
fn the_commands_that_ask_the_kernel_keep_their_json_keys() {
    ["stat", "list", "clock"].into_iter().for_each(assert_same_status_and_keys);
}
