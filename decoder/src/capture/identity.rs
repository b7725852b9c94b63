//! A thread that calls exec while it is not its process's first takes over the first one's id.
//! This finds those threads, so that they stay themselves through the call.

use super::sideband::{Sideband, Switch, UserChange};
use ptslice_perf::sample::Stamp;
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Default)]
struct Process {
    /// The first thread's exit, if it is gone.
    headless_since: Option<u64>,
    others: FxHashSet<u32>,
}

/// Sets [`Stamp::identity`] where it isn't the thread's id. The records are in time order.
pub(super) fn follow_execs(sideband: &mut Sideband) {
    let heirs = find_heirs(sideband);
    if heirs.is_empty() {
        return;
    }
    let rename = |stamp: &mut Stamp| {
        let Some(heirs) = heirs.get(&stamp.tid) else { return };
        if let Some(heir) = heirs[..heirs.partition_point(|heir| heir.0 < stamp.time)].last() {
            stamp.identity = heir.1;
        }
    };
    sideband.samples.iter_mut().for_each(|sample| rename(&mut sample.stamp));
    sideband.switches.iter_mut().for_each(|switch| rename(&mut switch.0));
}

/// By process: who goes by its id, from when on.
fn find_heirs(sideband: &Sideband) -> FxHashMap<u32, Vec<(u64, u32)>> {
    let (mut processes, mut heirs) = (FxHashMap::<u32, Process>::default(), FxHashMap::default());
    let mut switches = sideband.switches.iter().peekable();
    for (time, change) in &sideband.user_changes {
        while let Some((stamp, switch)) = switches.next_if(|switch| switch.0.time <= *time) {
            let process = processes.entry(stamp.pid).or_default();
            match (stamp.tid == stamp.pid, *switch == Switch::Exit) {
                (true, true) => process.headless_since = Some(stamp.time),
                (true, false) => {}
                (false, true) => _ = process.others.remove(&stamp.tid),
                // A CPU-wide record may still come from a thread that has exited.
                (false, false) if matches!(switch, Switch::Out { .. }) => {}
                (false, false) => _ = process.others.insert(stamp.tid),
            }
        }
        match *change {
            UserChange::Exec { pid } => {
                let Process { headless_since, others } = processes.remove(&pid).unwrap_or_default();
                let heir = others.iter().next().filter(|_| others.len() == 1);
                if let Some((since, &heir)) = headless_since.zip(heir) {
                    heirs.entry(pid).or_insert_with(Vec::new).push((since, heir));
                }
            }
            UserChange::Fork { pid, .. } => {
                processes.remove(&pid);
                heirs.get_mut(&pid).into_iter().for_each(|heirs| heirs.push((*time, pid)));
            }
            UserChange::Map { .. } => {}
        }
    }
    heirs
}
