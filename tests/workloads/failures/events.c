/* Descriptors and contexts that report events: perf, inotify, fanotify, AIO, userfaultfd, timers and pidfds. */
#include <linux/aio_abi.h>
#include <linux/perf_event.h>
#include <linux/userfaultfd.h>
#include <sys/epoll.h>
#include <sys/fanotify.h>
#include <sys/inotify.h>
#include <sys/timerfd.h>

static struct perf_event_attr software_event(void) {
    return (struct perf_event_attr){.type = PERF_TYPE_SOFTWARE, .size = sizeof(struct perf_event_attr), .config = PERF_COUNT_SW_DUMMY};
}

static int new_userfaultfd(void) {
    int file = MUST(syscall(SYS_userfaultfd, 0));
    MUST(ioctl(file, UFFDIO_API, &(struct uffdio_api){UFFD_API}));
    return file;
}

CASE(perf_samples_too_often, EINVAL, "sys_perf_event_open", "global:sysctl_perf_event_sample_rate") {
    struct perf_event_attr event = software_event();
    event.freq = 1;
    event.sample_freq = 50000000;
    FAIL(perf_event_open, &event, 0, -1, -1);
}

CASE(perf_ring_of_odd_size, EINVAL, "perf_mmap_rb perf_mmap", "arg2|vm_area_struct.vm_end") {
    struct perf_event_attr event = software_event();
    FAIL(mmap, 0, 4 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, MUST(syscall(SYS_perf_event_open, &event, 0, -1, -1, 0)));
}

CASE(perf_read_too_short, ENOSPC, "__perf_read perf_read", "arg3 perf_event.read_size") {
    struct perf_event_attr event = software_event();
    FAIL(read, MUST(syscall(SYS_perf_event_open, &event, 0, -1, -1, 0)), buffer, 4);
}

CASE(perf_group_with_other_clock, EINVAL, "sys_perf_event_open", "perf_event.clock") {
    struct perf_event_attr event = software_event();
    int leader = MUST(syscall(SYS_perf_event_open, &event, 0, -1, -1, 0));
    event.use_clockid = 1;
    event.clockid = CLOCK_MONOTONIC;
    FAIL(perf_event_open, &event, 0, -1, leader);
}

CASE(inotify_out_of_watches, ENOSPC, "inotify_new_watch inotify_update_watch sys_inotify_add_watch", "user_namespace.ucount_max") {
    MUST(unshare(CLONE_NEWUSER));
    write_text("/proc/sys/user/max_inotify_watches", "0");
    FAIL(inotify_add_watch, MUST(inotify_init()), ".", IN_CREATE);
}

CASE(inotify_read_too_short, EINVAL, "get_one_event inotify_read", "arg3") {
    int watcher = MUST(inotify_init());
    MUST(inotify_add_watch(watcher, ".", IN_CREATE));
    make_file("file", 0666);
    FAIL(read, watcher, buffer, 16);
}

CASE(fanotify_permission_without_class, EINVAL, "do_fanotify_mark", "fsnotify_group.priority") {
    FAIL(fanotify_mark, MUST(fanotify_init(FAN_CLASS_NOTIF, O_RDONLY)), FAN_MARK_ADD, FAN_OPEN_PERM, AT_FDCWD, ".");
}

CASE(aio_past_system_limit, EAGAIN, "ioctx_alloc sys_io_setup", "global:aio_max_nr") {
    FAIL(io_setup, 100000, &(aio_context_t){0});
}

CASE(aio_sync_of_pipe, EINVAL, "aio_fsync __io_submit_one io_submit_one", "file_operations.fsync") {
    aio_context_t context = 0;
    struct iocb request = {.aio_lio_opcode = IOCB_CMD_FSYNC, .aio_fildes = make_pipe(0).writer}, *list = &request;
    MUST(syscall(SYS_io_setup, 1, &context));
    FAIL(io_submit, context, 1, &list);
}

CASE(userfault_before_handshake, EINVAL, "userfaultfd_ioctl", "userfaultfd_ctx.features") {
    FAIL(ioctl, MUST(syscall(SYS_userfaultfd, 0)), UFFDIO_REGISTER, buffer);
}

CASE(userfault_range_taken, EBUSY, "userfaultfd_register userfaultfd_ioctl", "vm_userfaultfd_ctx.ctx|vm_area_struct.vm_userfaultfd_ctx") {
    long page = MUST(mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    struct uffdio_register range = {{page, PAGE}, UFFDIO_REGISTER_MODE_MISSING};
    MUST(ioctl(new_userfaultfd(), UFFDIO_REGISTER, &range));
    FAIL(ioctl, new_userfaultfd(), UFFDIO_REGISTER, &range);
}

CASE(alarm_timer_unprivileged, EPERM, "sys_timerfd_create", "arg1 " NO_CAPABILITY) {
    become_nobody();
    FAIL(timerfd_create, CLOCK_BOOTTIME_ALARM);
}

CASE(timer_past_signal_limit, EAGAIN, "do_timer_create", "rlimit.rlim_cur") {
    limit(RLIMIT_SIGPENDING, 0);
    FAIL(timer_create, CLOCK_MONOTONIC, NULL, buffer);
}

CASE(set_monotonic_clock, EINVAL, "sys_clock_settime", "k_clock.clock_set") {
    FAIL(clock_settime, CLOCK_MONOTONIC, buffer);
}

CASE(take_closed_descriptor, EBADF, "__pidfd_fget pidfd_getfd sys_pidfd_getfd", "arg2") {
    FAIL(pidfd_getfd, MUST(syscall(SYS_pidfd_open, start_child(), 0)), 900);
}

CASE(epoll_exclusive_change, EINVAL, "do_epoll_ctl_file do_epoll_ctl", "epoll_event.events") {
    int poller = MUST(epoll_create1(0)), file = make_pipe(0).reader;
    MUST(epoll_ctl(poller, EPOLL_CTL_ADD, file, &(struct epoll_event){EPOLLIN | EPOLLEXCLUSIVE}));
    FAIL(epoll_ctl, poller, EPOLL_CTL_MOD, file, &(struct epoll_event){EPOLLIN});
}

CASE(epoll_loop, ELOOP, "ep_ctl_lock do_epoll_ctl_file do_epoll_ctl", "ep_ctl_ctx.inserting_into") {
    int first = MUST(epoll_create1(0)), second = MUST(epoll_create1(0));
    MUST(epoll_ctl(first, EPOLL_CTL_ADD, second, &(struct epoll_event){EPOLLIN}));
    FAIL(epoll_ctl, second, EPOLL_CTL_ADD, first, &(struct epoll_event){EPOLLIN});
}
