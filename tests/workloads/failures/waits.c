/* Calls that sleep, and fail on what a timer, a signal or another task did meanwhile. */
#include <linux/futex.h>
#include <sys/time.h>

static const struct timespec MOMENT = {0, 20000000};
#define SIGNAL_PENDING "thread_info.flags"

static void ignore(int signal) { (void)signal; }

/* A timer that fires again and again, so that one of its signals comes during the call. */
static void interrupt_soon(void) {
    MUST(sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL));
    MUST(setitimer(ITIMER_REAL, &(struct itimerval){{0, 200000}, {0, 200000}}, NULL));
}

CASE(futex_wait_times_out, ETIMEDOUT, "__futex_wait futex_wait", "hrtimer_sleeper.task") {
    FAIL(futex, buffer, FUTEX_WAIT_PRIVATE, 0, &MOMENT);
}

CASE(signal_wait_times_out, EAGAIN, "do_sigtimedwait", "sigpending.signal|hrtimer_sleeper.task") {
    FAIL(rt_sigtimedwait, &(long){1 << (SIGUSR1 - 1)}, NULL, &MOMENT, 8);
}

CASE(semaphore_wait_times_out, EAGAIN, "__do_semtimedop", "hrtimer_sleeper.task") {
    FAIL(semtimedop, MUST(semget(IPC_PRIVATE, 1, 0600)), &(struct sembuf){0, -1}, 1, &MOMENT);
}

CASE(receive_times_out, EAGAIN, "unix_stream_read_generic", "sock.sk_rcvtimeo|sk_buff_head.next|global:jiffies") {
    int ends[2];
    MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    MUST(setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 20000}, sizeof(struct timeval)));
    FAIL(recvfrom, ends[0], buffer, 1);
}

CASE(epoll_wait_interrupted, EINTR, "ep_poll do_epoll_wait", SIGNAL_PENDING) {
    int poller = MUST(epoll_create1(0));
    interrupt_soon();
    FAIL(epoll_wait, poller, buffer, 1, -1);
}

CASE(semaphore_wait_interrupted, EINTR, "__do_semtimedop", SIGNAL_PENDING) {
    int set = MUST(semget(IPC_PRIVATE, 1, 0600));
    interrupt_soon();
    FAIL(semop, set, &(struct sembuf){0, -1}, 1);
}

CASE(ring_wait_times_out, ETIME, "io_cqring_schedule_timeout io_cqring_wait", "io_wait_queue.hit_timeout") {
    struct io_uring_getevents_arg wait = {.ts = (uintptr_t)&MOMENT};
    FAIL(io_uring_enter, new_ring(0), 0, 1, IORING_ENTER_GETEVENTS | IORING_ENTER_EXT_ARG, &wait, sizeof wait);
}
