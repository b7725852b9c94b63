//! Whom to watch and for how long: the settings, and the run from its start to its end.

use super::command::Child;
use super::event::Scope;
use super::signals::Signals;
use super::{cpus, scheduling};
use anyhow::{Context, Result, bail, ensure};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::User;
use ptslice_system::process::{code_of, sudo_user};
use ptslice_system::procfs::{names_in, status_of};
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::ffi::OsString;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

/// How often attached tasks are checked for their end.
const LIVENESS_INTERVAL: Duration = Duration::from_millis(100);
/// How long a command gets to end after a stop.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TargetSettings {
    pub watched: Watched,
    /// Unless it is what is `watched`, it only sets how long to watch.
    pub command: Vec<OsString>,
    pub run_as: RunAs,
    pub duration: Option<Duration>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Watched {
    /// The command, and all that it starts.
    #[default]
    Command,
    Processes(Vec<i32>),
    Threads(Vec<i32>),
    AllCpus,
    /// The CPUs in a list such as `0,2-3`.
    Cpus(String),
}

/// Whose rights the command gets.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub enum RunAs {
    #[default]
    Ourselves,
    SudoCaller,
    /// By name or by number.
    User(String),
}

/// What [`Watched`] has turned out to mean.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Tasks {
    /// Our own child, not yet past its exec, and all that it starts.
    Command(i32),
    /// Running processes, and all that they start.
    Processes(Vec<i32>),
    /// Running threads alone.
    Threads(Vec<i32>),
    /// Whatever runs on the CPUs.
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunState {
    Running,
    /// The tasks have ended, the time is up, or a signal asked for a stop.
    Over,
}

pub struct Target {
    pub tasks: Tasks,
    /// All that are online, or those of `-C`.
    pub cpus: Vec<u32>,
    pub signals: Signals,
    child: Option<Child>,
    duration: Option<Duration>,
    deadline: Option<Instant>,
    next_liveness_check: Instant,
    /// Events whose tasks are gone. Polling them again would spin.
    hung_up: HashSet<RawFd>,
}

impl TargetSettings {
    /// Whether tasks that are already running were named.
    pub fn attaches(&self) -> bool {
        matches!(self.watched, Watched::Processes(_) | Watched::Threads(_))
    }

    /// Fails if nothing was named to watch.
    pub fn check(&self) -> Result<()> {
        ensure!(
            self.watched != Watched::Command || !self.command.is_empty(),
            "nothing to watch: give a command after --, or -p PID, -t TID, -a or -C LIST"
        );
        Ok(())
    }

    /// Forks the command, held before its exec, and starts catching stop signals.
    pub fn prepare(&self) -> Result<Target> {
        self.check()?;
        let cpus = self.cpus()?;
        let processes = match &self.watched {
            Watched::Processes(ids) | Watched::Threads(ids) => {
                ids.iter().map(|&id| process_of(id)).collect::<Result<_>>()?
            }
            _ => Vec::new(),
        };
        let mut child = None;
        if !self.command.is_empty() {
            child = Some(Child::hold(&self.command, self.user()?.as_ref())?);
        }
        scheduling::disable_huge_pages();
        let tasks = match &self.watched {
            Watched::Command => Tasks::Command(child.as_ref().context("no command")?.pid()),
            Watched::Processes(_) => Tasks::Processes(each_once(processes)),
            Watched::Threads(tids) => Tasks::Threads(each_once(tids.clone())),
            Watched::AllCpus | Watched::Cpus(_) => Tasks::All,
        };
        Ok(Target {
            tasks,
            cpus,
            signals: Signals::catch()?,
            child,
            duration: self.duration,
            deadline: None,
            next_liveness_check: Instant::now(),
            hung_up: HashSet::new(),
        })
    }

    fn cpus(&self) -> Result<Vec<u32>> {
        let online = cpus::online()?;
        let Watched::Cpus(list) = &self.watched else { return Ok(online) };
        let chosen = cpus::parse(list)?;
        match chosen.iter().find(|cpu| !online.contains(cpu)) {
            Some(cpu) => bail!("CPU {cpu} is not online; see /sys/devices/system/cpu/online"),
            None => Ok(chosen),
        }
    }

    fn user(&self) -> Result<Option<User>> {
        let user = match &self.run_as {
            RunAs::Ourselves => return Ok(None),
            RunAs::User(name) => match name.parse::<u32>() {
                Ok(uid) => User::from_uid(uid.into())?,
                Err(_) => User::from_name(name)?,
            },
            RunAs::SudoCaller => {
                let (uid, _) = sudo_user()
                    .context("--as-user finds no user who called sudo; write --as-user=NAME")?;
                User::from_uid(uid)?
            }
        };
        user.context("the user for --as-user is not in the password database").map(Some)
    }
}

impl Target {
    /// The threads that exist now, each of which needs its own events; none if CPU-wide.
    pub fn threads(&self) -> Vec<i32> {
        match &self.tasks {
            Tasks::Command(pid) => vec![*pid],
            Tasks::Processes(pids) => pids.iter().flat_map(|&pid| threads_of(pid)).collect(),
            Tasks::Threads(tids) => tids.clone(),
            Tasks::All => Vec::new(),
        }
    }

    /// The watched processes that ran before we did: all on the machine if CPU-wide.
    pub fn running_processes(&self) -> Vec<i32> {
        each_once(match &self.tasks {
            Tasks::Command(_) => Vec::new(),
            Tasks::Processes(pids) => pids.clone(),
            Tasks::Threads(tids) => tids.iter().filter_map(|&tid| process_of(tid).ok()).collect(),
            Tasks::All => names_in("/proc").iter().filter_map(|name| name.parse().ok()).collect(),
        })
    }

    /// One scope for each CPU, times each thread unless CPU-wide; a thread's scopes are adjacent.
    pub fn scopes(&self) -> Vec<Scope> {
        let tasks = match self.tasks {
            Tasks::All => vec![None],
            _ => self.threads().into_iter().map(Some).collect(),
        };
        let on_cpus = |task| self.cpus.iter().map(move |&cpu| Scope { task, cpu: Some(cpu) });
        tasks.into_iter().flat_map(on_cpus).collect()
    }

    /// Whether events should follow new threads and children.
    pub fn inherits(&self) -> bool {
        matches!(self.tasks, Tasks::Command(_) | Tasks::Processes(_))
    }

    /// Whether events should start by `enable_on_exec`, not by an ioctl before [`Self::start`].
    pub fn starts_on_exec(&self) -> bool {
        matches!(self.tasks, Tasks::Command(_))
    }

    /// Lets the command exec, and starts the clock for `--duration`.
    pub fn start(&mut self) -> Result<()> {
        self.deadline = self.duration.and_then(|duration| Instant::now().checked_add(duration));
        self.child.as_mut().map_or(Ok(()), Child::release)
    }

    /// Sleeps until an event has data, `timeout` passes or the run ends.
    pub fn wait(&mut self, events: &[BorrowedFd<'_>], timeout: Duration) -> Result<RunState> {
        let mut timeout = timeout;
        if let Some(deadline) = self.deadline {
            timeout = timeout.min(deadline.saturating_duration_since(Instant::now()));
        }
        if !self.attached().is_empty() {
            timeout = timeout.min(LIVENESS_INTERVAL);
        }
        let signalled = self.sleep(events, timeout)?;
        let command_ended = signalled && self.child.as_mut().and_then(Child::status).is_some();
        let is_over = self.signals.stop_requested()
            || command_ended
            || self.attached_are_gone()
            || self.deadline.is_some_and(|deadline| Instant::now() >= deadline);
        Ok(if is_over { RunState::Over } else { RunState::Running })
    }

    /// Whether [`Self::wait`] has seen this event's tasks end, after which it wakes nobody.
    pub fn has_hung_up(&self, event: BorrowedFd<'_>) -> bool {
        self.hung_up.contains(&event.as_raw_fd())
    }

    /// Ends a command that still runs. Returns its exit code if it ended by itself, or else 0.
    pub fn finish(mut self) -> u8 {
        let Some(mut child) = self.child.take() else { return 0 };
        if let Some(status) = child.status()
            && !self.signals.stop_requested()
        {
            return code_of(status);
        }
        child.terminate();
        let deadline = Instant::now() + GRACE;
        while child.status().is_none() {
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() || self.sleep(&[], left).is_err() {
                log::warn!("process {} runs on after SIGTERM", child.pid());
                break;
            }
        }
        0
    }

    /// Returns whether a signal came.
    fn sleep(&mut self, events: &[BorrowedFd<'_>], timeout: Duration) -> Result<bool> {
        let live = events.iter().copied().filter(|&fd| !self.has_hung_up(fd));
        let all = std::iter::once(self.signals.as_fd()).chain(live);
        let mut polled: Vec<_> = all.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        let milliseconds = timeout.as_micros().div_ceil(1000);
        match poll(&mut polled, PollTimeout::try_from(milliseconds).unwrap_or(PollTimeout::MAX)) {
            Ok(_) => {}
            // The signal's byte is waiting, and the next poll returns at once.
            Err(Errno::EINTR) => return Ok(false),
            Err(errno) => return Err(errno).context("can't wait for events"),
        }
        let has = |fd: &PollFd, flags| fd.revents().is_some_and(|got| got.intersects(flags));
        let ended = polled.iter().filter(|fd| has(fd, PollFlags::POLLHUP | PollFlags::POLLERR));
        self.hung_up.extend(ended.map(|fd| fd.as_fd().as_raw_fd()));
        let signalled = has(&polled[0], PollFlags::POLLIN);
        if signalled {
            self.signals.acknowledge();
        }
        Ok(signalled)
    }

    fn attached(&self) -> &[i32] {
        match &self.tasks {
            Tasks::Processes(ids) | Tasks::Threads(ids) => ids,
            Tasks::Command(_) | Tasks::All => &[],
        }
    }

    fn attached_are_gone(&mut self) -> bool {
        if self.attached().is_empty() || Instant::now() < self.next_liveness_check {
            return false;
        }
        self.next_liveness_check = Instant::now() + LIVENESS_INTERVAL / 2;
        // A process lives on while any thread does, even if its first is a zombie.
        !self.attached().iter().any(|&id| is_alive(id)) && !self.threads().into_iter().any(is_alive)
    }
}

pub fn threads_of(pid: i32) -> Vec<i32> {
    each_once(names_in(format!("/proc/{pid}/task")).iter().filter_map(|n| n.parse().ok()).collect())
}

/// The process that a thread belongs to.
pub fn process_of(tid: i32) -> Result<i32> {
    let process = status_of(tid, "Tgid").and_then(|pid| pid.parse().ok());
    process.with_context(|| format!("there is no process or thread {tid}"))
}

pub fn is_alive(tid: i32) -> bool {
    status_of(tid, "State").is_some_and(|state| !state.starts_with(['Z', 'X']))
}

fn each_once(mut ids: Vec<i32>) -> Vec<i32> {
    ids.sort_unstable();
    ids.dedup();
    ids
}

/// The device and inode of a task's pid namespace. `task` is a name under /proc.
pub fn pid_namespace_of(task: impl std::fmt::Display) -> Option<PidNamespace> {
    let file = std::fs::metadata(format!("/proc/{task}/ns/pid")).ok()?;
    Some(PidNamespace { device: file.dev(), inode: file.ino() })
}

/// Our own pid namespace, unless it is the initial one, whose ids tracepoints see.
pub fn own_nested_pid_namespace() -> Option<PidNamespace> {
    const INITIAL_INODE: u64 = 0xefff_fffc;
    pid_namespace_of("self").filter(|namespace| namespace.inode != INITIAL_INODE)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PidNamespace {
    pub device: u64,
    pub inode: u64,
}
