//! Asks the kernel to let us run on time. Without the rights for it, everything still works.
#![allow(unsafe_code)]

/// `struct sched_attr` as Linux 3.14 defined it.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct SchedAttr {
    size: u32,
    policy: u32,
    flags: u64,
    nice: i32,
    priority: u32,
    runtime: u64,
    deadline: u64,
    period: u64,
}

/// While this lives, the thread runs as soon as a ring wakes it, even on a busy machine: it has the
/// highest weight and the shortest slice. A real-time policy would take the traced task's CPU while
/// others are idle.
pub struct HighPriority(Option<SchedAttr>);

impl HighPriority {
    /// Leaves alone a policy that the user chose, and does nothing without the right to.
    pub fn claim() -> Self {
        let mut usual = SchedAttr::default();
        // SAFETY: the kernel writes at most the size that it is given.
        let result = unsafe {
            libc::syscall(libc::SYS_sched_getattr, 0, &raw mut usual, size_of::<SchedAttr>(), 0)
        };
        if result != 0 || usual.policy != libc::SCHED_OTHER as u32 {
            return Self(None);
        }
        set(SchedAttr { nice: -20, runtime: 100_000, ..usual });
        Self(Some(usual))
    }
}

impl Drop for HighPriority {
    fn drop(&mut self) {
        if let Some(usual) = self.0 {
            set(usual);
        }
    }
}

fn set(attr: SchedAttr) {
    // SAFETY: the kernel only reads `attr`.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attr, 0) };
}

/// Runs brief work that no ordinary task can preempt.
pub fn uninterrupted<T>(work: impl FnOnce() -> T) -> T {
    let set = |policy: i32, sched_priority: i32| {
        // SAFETY: the kernel only reads the parameter, which is this one number.
        unsafe { libc::syscall(libc::SYS_sched_setscheduler, 0, policy, &raw const sched_priority) }
    };
    // SAFETY: the call takes only a number.
    let is_ordinary = unsafe { libc::sched_getscheduler(0) } == libc::SCHED_OTHER;
    let is_raised = is_ordinary && set(libc::SCHED_FIFO, 1) == 0;
    let result = work();
    if is_raised {
        set(libc::SCHED_OTHER, 0);
    }
    result
}

/// The kernel merges a process's small pages in a thread of the lowest priority, and that process
/// waits meanwhile: on a busy CPU for seconds, while its rings overflow. Children inherit this.
pub fn disable_huge_pages() {
    let _ = nix::sys::prctl::set_thp_disable(true);
}
