//! The path that most calls of each name take.

use crate::Recording;
use anyhow::Result;
use ptslice_decoder::{Class, Report, Verdict, Window};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

/// The windows of one name.
#[derive(Default)]
pub struct Paths {
    pub calls: u64,
    pub incomplete: u64,
    /// By id and own count: a fault's restart or a patched site may lengthen a path.
    paths: FxHashMap<(u64, u64), Usual>,
}

#[derive(Clone, Copy)]
pub struct Usual {
    pub count: u64,
    pub own: u64,
    /// The first of the windows with the fewest instructions in faults.
    pub example: u64,
    faults: u64,
}

impl Paths {
    /// Of equally common paths the shortest, since the others tend to be a cold start's.
    pub fn usual(&self) -> Option<Usual> {
        self.paths
            .values()
            .copied()
            .min_by_key(|path| (Reverse(path.count), path.own, path.example))
    }

    fn add(&mut self, window: &Window) {
        self.calls += 1;
        let [own, faults] = [Class::Own, Class::Fault].map(|class| window.instructions.of(class));
        let (Some(id), Some(own), Some(faults)) = (window.path, own, faults) else {
            self.incomplete += 1;
            return;
        };
        let path = self.paths.entry((id, own)).or_insert(Usual {
            count: 0,
            own,
            example: window.id,
            faults,
        });
        path.count += 1;
        (path.faults, path.example) = (path.faults, path.example).min((faults, window.id));
    }
}

pub(super) fn by_name(
    recording: &Recording,
    is_wanted: impl Fn(&Window) -> bool,
) -> Result<(BTreeMap<Arc<str>, Paths>, Report)> {
    let mut names = BTreeMap::<_, Paths>::new();
    let report = recording.scan(|window| {
        if is_wanted(&window) {
            names.entry(window.name.clone()).or_default().add(&window);
        }
        Verdict::Skip
    })?;
    Ok((names, report))
}
