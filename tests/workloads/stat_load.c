/* Loads with known answers for `ptslice stat`. Usage: stat_load MODE [COUNT] */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/perf_event.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static long count = 1;

static long now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

/* Every fourth call fails. Nothing else calls getpgid. */
static void *calls(void *unused) {
    for (long i = 0; i < count; i++) syscall(SYS_getpgid, i % 4 == 3 ? -1 : 0);
    return unused;
}

/* Prints the CPU time of a write and of a call that nobody asks for, then when it ended. */
static void bench(void) {
    int null = open("/dev/null", O_WRONLY);
    long start = now(CLOCK_THREAD_CPUTIME_ID);
    for (long i = 0; i < count; i++) syscall(SYS_write, null, "x", 1);
    long middle = now(CLOCK_THREAD_CPUTIME_ID), others = count / 20 + 1;
    for (long i = 0; i < others; i++) syscall(SYS_getuid);
    long end = now(CLOCK_THREAD_CPUTIME_ID);
    printf("%ld %ld %ld\n", (middle - start) / count, (end - middle) / others, now(CLOCK_REALTIME));
}

/* COUNT children in turn, each of which makes COUNT calls under a hostile name and ends at once. */
static void children(void) {
    for (long i = 0; i < count; i++) {
        if (fork() == 0) {
            prctl(PR_SET_NAME, "=a,\"b\"\033[2J");
            calls(0);
            _exit(0);
        }
        wait(0);
    }
}

/* Two threads that make their calls once a byte arrives; then a child does the same. */
static void *gated(void *unused) {
    char byte;
    printf("%ld\n", syscall(SYS_gettid));
    fflush(stdout);
    return read(0, &byte, 1) == 1 ? calls(0) : unused;
}

static void server(void) {
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) pthread_create(threads + i, 0, gated, 0);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], 0);
    if (fork() == 0) calls(0);
    wait(0);
}

static void ignore(int signal) { (void)signal; }

/* Calls that end under another number, or never. */
static void oddities(void) {
    signal(SIGUSR1, ignore);
    for (int i = 0; i < 3; i++) raise(SIGUSR1);
    char *arguments[] = {"stat_load", "calls", "4", 0};
    syscall(SYS_execveat, AT_FDCWD, "/proc/self/exe", arguments, 0, 0);
    exit(1);
}

static void sleeps(long ns) {
    for (long i = 0; i < count; i++) syscall(SYS_nanosleep, &(struct timespec){0, ns}, 0);
}

/* Each round takes one fault inside uname and three outside, and reads a megabyte of zeros. */
static void hot(void) {
    static char zeros[1 << 20];
    int zero = open("/dev/zero", O_RDONLY);
    for (long i = 0; i < count; i++) {
        volatile char *pages = mmap(0, 4 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        uname((struct utsname *)pages);
        for (int page = 1; page < 4; page++) pages[page * 4096] = 1;
        munmap((void *)pages, 4 * 4096);
        syscall(SYS_read, zero, zeros, sizeof zeros);
        for (int call = 0; call < 50; call++) syscall(SYS_getpgid, 0);
    }
}

/* Polls COUNT closed descriptors many times. With `measure`, prints the least number of kernel
 * instructions that this thread's own counter saw around one such call. */
static void polls(int measure) {
    struct perf_event_attr attr = {.size = sizeof attr, .config = PERF_COUNT_HW_INSTRUCTIONS, .exclude_user = 1};
    int counter = measure ? syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0) : -1;
    struct pollfd closed[24];
    memset(closed, 0xff, sizeof closed);
    unsigned long least = -1, before = 0, after = 0;
    for (int i = 0; i < 100; i++) {
        syscall(SYS_read, counter, &before, sizeof before);
        syscall(SYS_poll, closed, count, 0);
        syscall(SYS_read, counter, &after, sizeof after);
        if (after - before < least) least = after - before;
    }
    printf("%lu\n", least);
}

/* Logs each of its calls between two readings of CLOCK_MONOTONIC. */
static void stamped(void) {
    for (long i = 0; i < count; i++) {
        long before = now(CLOCK_MONOTONIC);
        syscall(SYS_getpgid, 0);
        long after = now(CLOCK_MONOTONIC);
        printf("%ld.%09ld before %ld\n", before / 1000000000, before % 1000000000, i);
        printf("%ld.%09ld after %ld\n", after / 1000000000, after % 1000000000, i);
        usleep(50000);
    }
}

int main(int argc, char **argv) {
    const char *mode = argc > 1 ? argv[1] : "";
    if (argc > 2) count = atol(argv[2]);
    if (!strcmp(mode, "calls")) calls(0);
    else if (!strcmp(mode, "bench")) bench();
    else if (!strcmp(mode, "children")) children();
    else if (!strcmp(mode, "server")) server();
    else if (!strcmp(mode, "oddities")) oddities();
    else if (!strcmp(mode, "sleeps")) sleeps(20000000);
    else if (!strcmp(mode, "naps")) sleeps(20000);
    else if (!strcmp(mode, "hot")) hot();
    else if (!strcmp(mode, "polls")) polls(0);
    else if (!strcmp(mode, "measured-polls")) polls(1);
    else if (!strcmp(mode, "stamped")) stamped();
    else return 2;
    return 0;
}
