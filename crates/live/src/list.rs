//! The names that can open a window on this machine. Each function returns those that contain
//! `word`, which must be in lower case.

use crate::linux::kallsyms;
use crate::linux::tracefs::Tracefs;
use anyhow::Result;
use ptslice_kernel::syscall::Syscall;
use serde::Serialize;
use std::collections::BTreeSet;

#[derive(Default, Serialize)]
pub struct Entry {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub number: Option<u32>,
    /// A call's name in the manual, where the kernel's differs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alias: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fields: Option<Vec<String>>,
}

/// `word` may also be any spelling of one call. Fields are known only if tracefs can be read.
pub fn syscalls(word: &str) -> Vec<Entry> {
    let tracefs = Tracefs::open().ok();
    let spelled = Syscall::parse(word);
    let is_wanted = |call: &Syscall| {
        contains(call.name, word) || contains(call.common_name, word) || spelled == Some(*call)
    };
    let entry = |call: Syscall| Entry {
        name: call.name.into(),
        number: Some(call.number),
        alias: Some(call.common_name).filter(|&alias| alias != call.name),
        fields: (tracefs.as_ref())
            .and_then(|tracefs| fields(tracefs, &format!("syscalls:sys_enter_{}", call.name))),
    };
    Syscall::all().filter(is_wanted).map(entry).collect()
}

pub fn tracepoints(word: &str) -> Result<Vec<Entry>> {
    let tracefs = Tracefs::open()?;
    let names = tracefs.names().into_iter().filter(|name| contains(name, word));
    Ok(names
        .map(|name| Entry { fields: fields(&tracefs, &name), name, ..Entry::default() })
        .collect())
}

pub fn functions(word: &str) -> Result<Vec<Entry>> {
    let symbols = kallsyms::read()?;
    let names = symbols.entries().filter(kallsyms::is_function).map(|entry| entry.name);
    let names: BTreeSet<_> = names.filter(|name| contains(name, word)).collect();
    Ok(names.into_iter().map(|name| Entry { name: name.into(), ..Entry::default() }).collect())
}

fn contains(name: &str, word: &str) -> bool {
    name.to_lowercase().contains(word)
}

fn fields(tracefs: &Tracefs, tracepoint: &str) -> Option<Vec<String>> {
    let format = tracefs.find(tracepoint).ok()??.fields()?;
    Some(format.arguments().map(|field| field.name.clone()).collect())
}
