//! Whom to watch and for how long: the flags, and the run from its start to its end.

use super::command::Child;
use super::event::Scope;
use super::signals::Signals;
use super::{cpus, names_in, rights, status_of};
use crate::{exit, terminal};
use anyhow::{Context, Result, bail, ensure};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::User;
pub use ptslice_clock::duration::parse_duration;
use std::collections::HashSet;
use std::ffi::OsString;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::time::{Duration, Instant};

/// How often attached tasks are checked for their end.
const LIVENESS_INTERVAL: Duration = Duration::from_millis(100);
/// How long a command gets to end after a stop.
const GRACE: Duration = Duration::from_secs(3);

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Target")]
pub struct TargetArgs {
    /// Watch running processes, with all their threads and new children
    #[arg(short, long, value_name = "PID", value_delimiter = ',', value_parser = task_id())]
    pub pid: Vec<i32>,
    /// Watch running threads, and no others
    #[arg(short, long, value_name = "TID", value_delimiter = ',', value_parser = task_id())]
    #[arg(conflicts_with = "pid")]
    pub tid: Vec<i32>,
    /// Watch every task on every CPU
    #[arg(short, long, conflicts_with_all = ["pid", "tid"])]
    pub all_cpus: bool,
    /// Watch every task on these CPUs, such as 0,2-3
    #[arg(short = 'C', long, value_name = "LIST", conflicts_with_all = ["pid", "tid"])]
    pub on_cpus: Option<String>,
    /// Stop after this long: 10 (seconds), 500ms, 2m
    #[arg(short, long, value_name = "TIME", value_parser = parse_duration)]
    pub duration: Option<Duration>,
    /// Run the command as the user who called sudo, or as NAME
    #[arg(long, value_name = "NAME", require_equals = true, requires = "command")]
    pub as_user: Option<Option<String>>,
    /// The command to watch. Beside -p, -t, -a or -C it sets how long to watch
    #[arg(value_name = "COMMAND", trailing_var_arg = true)]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

fn task_id() -> clap::builder::RangedI64ValueParser<i32> {
    clap::value_parser!(i32).range(1..)
}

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
pub enum End {
    /// The command ended, or all attached tasks did.
    Exited,
    Signal,
    Duration,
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

impl TargetArgs {
    pub fn is_cpu_wide(&self) -> bool {
        self.all_cpus || self.on_cpus.is_some()
    }

    /// Fails if nothing was named to watch.
    pub fn check(&self) -> Result<()> {
        let attached = !self.pid.is_empty() || !self.tid.is_empty();
        ensure!(
            attached || self.is_cpu_wide() || !self.command.is_empty(),
            "nothing to watch: give a command after --, or -p PID, -t TID, -a or -C LIST"
        );
        Ok(())
    }

    /// Forks the command, held before its exec, and starts catching stop signals.
    pub fn prepare(&self) -> Result<Target> {
        self.check()?;
        let cpus = self.cpus()?;
        let processes = self.pid.iter().map(|&pid| process_of(pid)).collect::<Result<Vec<_>>>()?;
        self.tid.iter().try_for_each(|&tid| process_of(tid).map(drop))?;
        let hold = || Child::hold(&self.command, self.user()?.as_ref());
        let child = (!self.command.is_empty()).then(hold).transpose()?;
        super::scheduling::shun_huge_pages();
        let tasks = match &child {
            _ if self.is_cpu_wide() => Tasks::All,
            _ if !self.tid.is_empty() => Tasks::Threads(each_once(self.tid.clone())),
            Some(child) if processes.is_empty() => Tasks::Command(child.pid()),
            _ => Tasks::Processes(each_once(processes)),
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
        let Some(list) = &self.on_cpus else { return Ok(online) };
        let chosen = cpus::parse(list)?;
        match chosen.iter().find(|cpu| !online.contains(cpu)) {
            Some(cpu) => bail!("CPU {cpu} is not online; see /sys/devices/system/cpu/online"),
            None => Ok(chosen),
        }
    }

    fn user(&self) -> Result<Option<User>> {
        let user = match &self.as_user {
            None => return Ok(None),
            Some(Some(name)) => match name.parse::<u32>() {
                Ok(uid) => User::from_uid(uid.into())?,
                Err(_) => User::from_name(name)?,
            },
            Some(None) => {
                let (uid, _) = rights::sudo_user()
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

    /// Sleeps until an event has data, `timeout` passes or the run ends, and says if it ended.
    pub fn wait(&mut self, events: &[BorrowedFd<'_>], timeout: Duration) -> Result<Option<End>> {
        let mut timeout = timeout;
        if let Some(deadline) = self.deadline {
            timeout = timeout.min(deadline.saturating_duration_since(Instant::now()));
        }
        if !self.attached().is_empty() {
            timeout = timeout.min(LIVENESS_INTERVAL);
        }
        let signalled = self.sleep(events, timeout)?;
        Ok(if self.signals.stop_requested() {
            Some(End::Signal)
        } else if signalled && self.child.as_mut().and_then(Child::status).is_some()
            || self.attached_are_gone()
        {
            Some(End::Exited)
        } else {
            self.deadline.filter(|deadline| Instant::now() >= *deadline).map(|_| End::Duration)
        })
    }

    /// Whether [`Self::wait`] has seen this event's tasks end, after which it wakes nobody.
    pub fn has_hung_up(&self, event: BorrowedFd<'_>) -> bool {
        self.hung_up.contains(&event.as_raw_fd())
    }

    /// Ends a command that still runs. Returns its exit code if it ended by itself, or else 0.
    pub fn finish(mut self) -> u8 {
        let Some(mut child) = self.child.take() else { return 0 };
        if let Some(status) = child.status().filter(|_| !self.signals.stop_requested()) {
            return exit::code_of(status);
        }
        child.terminate();
        let deadline = Instant::now() + GRACE;
        while child.status().is_none() {
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() || self.sleep(&[], left).is_err() {
                terminal::warn(format_args!("process {} runs on after SIGTERM", child.pid()));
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

fn is_alive(tid: i32) -> bool {
    status_of(tid, "State").is_some_and(|state| !state.starts_with(['Z', 'X']))
}

fn each_once(mut ids: Vec<i32>) -> Vec<i32> {
    ids.sort_unstable();
    ids.dedup();
    ids
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_take_units_and_refuse_nonsense() {
        assert_eq!(parse_duration("1.5"), Ok(Duration::from_millis(1500)));
        assert_eq!(parse_duration("20us"), Ok(Duration::from_micros(20)));
        assert_eq!(parse_duration("2m"), Ok(Duration::from_secs(120)));
        for bad in ["", "0", "-1", "5 days", "inf", "1e400"] {
            assert!(parse_duration(bad).is_err(), "{bad}");
        }
    }
}
