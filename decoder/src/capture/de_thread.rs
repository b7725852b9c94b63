//! A thread that calls exec while it is not its process's first takes over the first one's id, in
//! the kernel's `de_thread`. This finds those threads, so that the call's entry and exit still pair.

use super::sideband::{Sideband, Switch, UserChange};
use ptslice_perf::sample::Stamp;
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Default)]
struct Process {
    /// When its first thread exited, if it has.
    leader_exit: Option<u64>,
    other_threads: FxHashSet<u32>,
}

/// From a time on, the process's id names the thread that began as `identity`.
struct Takeover {
    time: u64,
    identity: u32,
}

/// Sets [`Stamp::identity`] where it isn't the thread's id. The records are in time order.
pub(super) fn follow_execs(sideband: &mut Sideband) {
    let takeovers = find_takeovers(sideband);
    if takeovers.is_empty() {
        return;
    }
    let rename = |stamp: &mut Stamp| {
        let Some(all) = takeovers.get(&stamp.tid) else { return };
        if let Some(last) = all[..all.partition_point(|each| each.time < stamp.time)].last() {
            stamp.identity = last.identity;
        }
    };
    sideband.samples.rename_threads(rename);
    sideband.switches.iter_mut().for_each(|switch| rename(&mut switch.stamp));
}

/// By process, in time order.
fn find_takeovers(sideband: &Sideband) -> FxHashMap<u32, Vec<Takeover>> {
    let mut processes = FxHashMap::<u32, Process>::default();
    let mut takeovers = FxHashMap::<u32, Vec<Takeover>>::default();
    let mut switches = sideband.switches.iter().peekable();
    for change in &sideband.user_changes {
        while let Some(switch) = switches.next_if(|switch| switch.stamp.time <= change.time) {
            let Stamp { pid, tid, time, .. } = switch.stamp;
            let process = processes.entry(pid).or_default();
            match switch.kind {
                Switch::Exit if tid == pid => process.leader_exit = Some(time),
                _ if tid == pid => {}
                Switch::Exit => _ = process.other_threads.remove(&tid),
                // A CPU-wide record may still come from a thread that has exited.
                Switch::Out { .. } => {}
                _ => _ = process.other_threads.insert(tid),
            }
        }
        match change.value {
            UserChange::Exec { pid } => {
                let process = processes.remove(&pid).unwrap_or_default();
                if let Some(time) = process.leader_exit
                    && let [identity] = Vec::from_iter(process.other_threads)[..]
                {
                    takeovers.entry(pid).or_default().push(Takeover { time, identity });
                }
            }
            // A new process has the id now.
            UserChange::Fork { pid, .. } => {
                processes.remove(&pid);
                if let Some(earlier) = takeovers.get_mut(&pid) {
                    earlier.push(Takeover { time: change.time, identity: pid });
                }
            }
            UserChange::Map { .. } => {}
        }
    }
    takeovers
}
