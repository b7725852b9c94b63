//! Picks the target's tasks out of the records of whole CPUs.

use super::group::{Record, Task};
use crate::linux::target::Tasks;
use rustc_hash::FxHashSet;

pub enum TaskFilter {
    AllBut(u32),
    Threads(Vec<i32>),
    Processes { watched: FxHashSet<u32>, awaiting_exec: Option<u32> },
}

impl TaskFilter {
    pub fn new(tasks: &Tasks) -> Self {
        match tasks {
            Tasks::All => Self::AllBut(std::process::id()),
            Tasks::Threads(tids) => Self::Threads(tids.clone()),
            Tasks::Processes(pids) => Self::Processes {
                watched: pids.iter().map(|&pid| pid as u32).collect(),
                awaiting_exec: None,
            },
            Tasks::Command(pid) => {
                Self::Processes { watched: FxHashSet::default(), awaiting_exec: Some(*pid as u32) }
            }
        }
    }

    pub fn wants(&self, task: Task) -> bool {
        match self {
            // The idle tasks, and those outside our pid namespace, all go by 0.
            Self::AllBut(us) => task.pid != *us && task.tid != 0,
            Self::Threads(tids) => tids.contains(&(task.tid as i32)),
            Self::Processes { watched, .. } => watched.contains(&task.pid),
        }
    }

    pub fn follow(&mut self, record: &Record<'_>) {
        let Self::Processes { watched, awaiting_exec } = self else { return };
        match *record {
            Record::Fork { task, parent } if watched.contains(&parent.pid) => {
                _ = watched.insert(task.pid)
            }
            Record::Fork { task, .. } => _ = watched.remove(&task.pid),
            Record::Name { task, is_exec: true, .. } => {
                watched.extend(awaiting_exec.take_if(|pid| *pid == task.pid))
            }
            _ => {}
        }
    }
}
