/* Signals, children, identities, limits, scheduling and time. */
#include <sys/ptrace.h>
#include <sys/uio.h>

#define PRLIMIT "do_prlimit sys_prlimit64"

CASE(signal_absent_process, ESRCH, "kill_pid_info_type kill_pid_info kill_proc_info kill_something_info", "arg1") {
    FAIL(kill, ABSENT_PID, 0);
}

CASE(signal_unknown, EINVAL, "check_kill_permission", "arg2") { FAIL(kill, getpid(), 100); }

CASE(signal_other_user, EPERM, "check_kill_permission", "cred.uid|cred.euid|cred.suid|" NO_CAPABILITY) {
    pid_t child = start_child();
    become_nobody();
    FAIL(kill, child, 0);
}

CASE(catch_kill, EINVAL, "do_sigaction", "arg1") { FAIL(rt_sigaction, SIGKILL, buffer, 0, 8); }

CASE(block_with_wrong_size, EINVAL, "sys_rt_sigprocmask", "arg4") { FAIL(rt_sigprocmask, SIG_BLOCK, buffer, 0, 128); }

CASE(wait_without_children, ECHILD, "__do_wait", "task_struct.children|list_head.next|wait_opts.notask_error") { FAIL(wait4, -1); }

CASE(wait_with_unknown_option, EINVAL, "kernel_wait4", "arg3") { FAIL(wait4, -1, 0, 0x100); }

CASE(fork_past_limit, EAGAIN, "copy_process", "rlimit.rlim_cur|" NO_CAPABILITY) {
    become_nobody();
    limit(RLIMIT_NPROC, 1);
    FAIL(fork);
}

CASE(second_session, EPERM, "ksys_setsid", "signal_struct.leader") {
    MUST(setsid());
    FAIL(setsid);
}

CASE(move_parent_to_group, ESRCH, "sys_setpgid", "task_struct.group_leader|task_struct.signal") { FAIL(setpgid, getppid()); }

CASE(become_root_again, EPERM, "__sys_setuid", "cred.uid|cred.suid|" NO_CAPABILITY) {
    become_nobody();
    FAIL(setuid, 0);
}

CASE(soft_limit_above_hard, EINVAL, PRLIMIT, "user") { FAIL(prlimit64, 0, RLIMIT_CORE, &(struct rlimit){20, 10}); }

CASE(descriptor_limit_above_maximum, EPERM, PRLIMIT, "user global:sysctl_nr_open") {
    FAIL(prlimit64, 0, RLIMIT_NOFILE, &(struct rlimit){100, 1L << 40});
}

CASE(raise_hard_limit, EPERM, PRLIMIT, "rlimit.rlim_max " NO_CAPABILITY) {
    limit(RLIMIT_CORE, 10);
    become_nobody();
    FAIL(prlimit64, 0, RLIMIT_CORE, &(struct rlimit){10, 20});
}

CASE(raise_priority_unprivileged, EACCES, "set_one_prio", "rlimit.rlim_cur|" NO_CAPABILITY) {
    become_nobody();
    FAIL(setpriority, PRIO_PROCESS, 0, -5);
}

CASE(real_time_unprivileged, EPERM, "user_check_sched_setscheduler __sched_setscheduler", "rlimit.rlim_cur " NO_CAPABILITY) {
    become_nobody();
    FAIL(sched_setscheduler, 0, SCHED_FIFO, &(struct sched_param){10});
}

CASE(real_time_priority_too_high, EINVAL, "__sched_setscheduler", "user") {
    FAIL(sched_setscheduler, 0, SCHED_FIFO, &(struct sched_param){200});
}

CASE(trace_child_twice, EPERM, "ptrace_attach", "task_struct.ptrace") {
    pid_t child = start_child();
    MUST(ptrace(PTRACE_SEIZE, child, 0, 0));
    FAIL(ptrace, PTRACE_SEIZE, child);
}

CASE(sleep_too_many_nanoseconds, EINVAL, "sys_nanosleep", "user") { FAIL(nanosleep, &(struct timespec){0, 2000000000}); }

CASE(unknown_clock, EINVAL, "sys_clock_gettime", "arg1") { FAIL(clock_gettime, 100, buffer); }

CASE(time_into_unmapped, EFAULT, "put_timespec64 sys_clock_gettime", "fault") { FAIL(clock_gettime, CLOCK_REALTIME, UNMAPPED); }

CASE(uname_into_unmapped, EFAULT, "sys_newuname", "fault") { FAIL(uname, UNMAPPED); }

CASE(host_name_too_long, EINVAL, "sys_sethostname", "arg2") { FAIL(sethostname, buffer, 100); }

CASE(peek_at_running_tracee, ESRCH, "ptrace_check_attach", "task_struct.jobctl") {
    pid_t child = start_child();
    MUST(ptrace(PTRACE_SEIZE, child, 0, 0));
    FAIL(ptrace, PTRACE_PEEKDATA, child, buffer, buffer);
}

CASE(real_time_signal_past_limit, EAGAIN, "__send_signal_locked", "rlimit.rlim_cur") {
    limit(RLIMIT_SIGPENDING, 0);
    FAIL(rt_sigqueueinfo, getpid(), SIGRTMIN, &(siginfo_t){.si_code = SI_QUEUE});
}

CASE(run_on_absent_cpu, EINVAL, "__set_cpus_allowed_ptr_locked __set_cpus_allowed_ptr", "user|global:__cpu_active_mask|global:nr_cpu_ids") {
    FAIL(sched_setaffinity, 0, 8, &(long){1L << 40});
}

CASE(signal_stack_too_small, ENOMEM, "do_sigaltstack", "user") { FAIL(sigaltstack, &(stack_t){buffer, 0, 100}); }

CASE(barrier_without_registering, EPERM, "membarrier_private_expedited", "mm_struct.membarrier_state") { FAIL(membarrier, 8); }

CASE(deadline_period_too_long, EINVAL, "__sched_setscheduler", "user|sched_attr.sched_period global:sysctl_sched_dl_period_max") {
    struct {
        uint32_t size, policy;
        uint64_t flags, priorities, runtime, deadline, period;
    } attributes = {sizeof attributes, SCHED_DEADLINE, .runtime = 1000000, .deadline = 2000000, .period = 60000000000};
    FAIL(sched_setattr, 0, &attributes);
}

static pid_t stopped_tracee(void) {
    pid_t child = start_child();
    MUST(ptrace(PTRACE_ATTACH, child, 0, 0));
    MUST(waitpid(child, NULL, 0));
    return child;
}

CASE(unknown_register_set, EINVAL, "ptrace_regset", "arg3 user_regset.core_note_type") {
    FAIL(ptrace, PTRACE_GETREGSET, stopped_tracee(), 0x777, (&(struct iovec){buffer, 8}));
}
