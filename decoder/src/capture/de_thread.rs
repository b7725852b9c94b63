//! A thread that calls exec while it is not its process's first takes over the first one's id, in
//! the kernel's `de_thread`. This finds those threads, so that the call's entry and exit still pair.

use super::sideband::{Sideband, Timed, UserChange};
use super::timed::{Switch, SwitchRecord};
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

/// By process, in time order.
#[derive(Default)]
pub(super) struct Takeovers(FxHashMap<u32, Vec<Takeover>>);

impl Takeovers {
    /// `switches` are in time order. They are read only if a process ran exec after its first thread's exit.
    pub fn find(sideband: &Sideband, switches: impl Iterator<Item = SwitchRecord>) -> Self {
        let may_be_one = |change: &Timed<UserChange>| match change.value {
            UserChange::Exec { pid } => {
                sideband.leader_exits.get(&pid).is_some_and(|&exit| exit <= change.time)
            }
            _ => false,
        };
        if sideband.user_changes.iter().any(may_be_one) {
            Self(find_takeovers(sideband, switches))
        } else {
            Self::default()
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Sets [`Stamp::identity`] where it isn't the thread's id.
    pub fn rename(&self, stamp: &mut Stamp) {
        let Some(all) = self.0.get(&stamp.tid) else { return };
        if let Some(last) = all[..all.partition_point(|each| each.time < stamp.time)].last() {
            stamp.identity = last.identity;
        }
    }
}

fn find_takeovers(
    sideband: &Sideband,
    switches: impl Iterator<Item = SwitchRecord>,
) -> FxHashMap<u32, Vec<Takeover>> {
    let mut processes = FxHashMap::<u32, Process>::default();
    let mut takeovers = FxHashMap::<u32, Vec<Takeover>>::default();
    let mut switches = switches.peekable();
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
