//! Asking the scheduler for favours. Without the right to them, everything still works.
#![allow(unsafe_code)]

/// Lets this thread empty its rings in time beside a hundred busy tasks. The command, which is
/// forked already, keeps its own priority.
pub fn hurry() {
    // SAFETY: the call takes only numbers.
    unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, -20) };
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
