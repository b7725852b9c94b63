/* What the cases are made of.
 *
 *     CASE(name, errno, functions, cause) { set something up; FAIL(call, arguments..); }
 *
 * functions  The kernel function whose source has the errno, then the callers that it may be inlined into.
 *            sys_NAME stands for a system call's own function.
 * cause      What the deciding condition looks at. Spaces separate parts that an answer must all name, and |
 *            separates names for one part:
 *                STRUCT.MEMBER   a field
 *                arg1 .. arg6    an argument of the call
 *                user            the caller's memory
 *                global:NAME     a global variable
 *                fault           an access to the caller's memory that faulted
 *
 * A language model read both from the source of Linux 7.3.8, not from ptslice's answers. No person has checked them. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <netinet/in.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

/* A call's arguments are a list of longs, and many of them are pointers. */
#pragma GCC diagnostic ignored "-Wint-conversion"

#define PAGE 4096
#define NOBODY 65534
/* A descriptor that is not open, a process that doesn't exist, and an address that is not mapped. */
#define CLOSED_FD 40
#define ABSENT_PID 4000000
#define UNMAPPED 0x10000000L

/* The cause wherever the caller lacks a capability. */
#define NO_CAPABILITY "cred.cap_effective"

struct failure {
    const char *name;
    int error;
    const char *functions, *cause;
    void (*provoke)(void);
    struct failure *next;
};

static struct failure *first_failure, **next_failure = &first_failure;

#define CASE(name, error, functions, cause)                                           \
    static void case_##name(void);                                                    \
    __attribute__((constructor)) static void add_##name(void) {                       \
        static struct failure failure = {#name, error, functions, cause, case_##name}; \
        *next_failure = &failure;                                                     \
        next_failure = &failure.next;                                                 \
    }                                                                                 \
    static void case_##name(void)

/* Shared with the parent, which prints it. */
static struct outcome {
    pid_t thread;
    int error;
} *outcome;

/* Makes the one call of a case that is recorded. */
#define FAIL(call, ...) make_call((long[7]){SYS_##call, __VA_ARGS__})
static void make_call(const long *call) {
    outcome->thread = gettid();
    prctl(PR_SET_NAME, "failing");
    long result = syscall(call[0], call[1], call[2], call[3], call[4], call[5], call[6]);
    outcome->error = result == -1 ? errno : 0;
    prctl(PR_SET_NAME, "failed");
}

/* A step of the setup, without which the case means nothing. */
#define MUST(step) must((long)(step), #step)
static long must(long result, const char *step) {
    if (result != -1) return result;
    fprintf(stderr, "failures: %s: %m\n", step);
    _exit(1);
}

static _Alignas(PAGE) char buffer[32 * PAGE];

static void become_nobody(void) {
    MUST(setresgid(NOBODY, NOBODY, NOBODY));
    MUST(setresuid(NOBODY, NOBODY, NOBODY));
}

static void limit(int resource, rlim_t value) {
    MUST(setrlimit(resource, &(struct rlimit){value, value}));
}

static void write_text(const char *path, const char *text) {
    int file = MUST(open(path, O_WRONLY));
    MUST(write(file, text, strlen(text)));
    close(file);
}

/* Returns the path. */
static const char *make_file(const char *path, mode_t mode) {
    close(MUST(creat(path, mode)));
    write_text(path, "some text\n");
    return path;
}

static const char *make_directory(const char *path, mode_t mode) {
    MUST(mkdir(path, mode));
    return path;
}

static const char *mount_tmpfs(const char *path, unsigned long flags, const char *options) {
    MUST(mount("none", make_directory(path, 0777), "tmpfs", flags, options));
    return path;
}

static int open_file(int flags) {
    return MUST(open(make_file("file", 0666), flags));
}

struct pair {
    int reader, writer;
};

static struct pair make_pipe(int flags) {
    int ends[2];
    MUST(pipe2(ends, flags));
    return (struct pair){ends[0], ends[1]};
}

static int udp_socket(void) {
    return MUST(socket(AF_INET, SOCK_DGRAM, 0));
}

static int tcp_socket(void) {
    return MUST(socket(AF_INET, SOCK_STREAM, 0));
}

static struct sockaddr_in loopback_port(uint16_t port) {
    return (struct sockaddr_in){AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
}

static void *sleep_forever(void *unused) {
    for (;;) pause();
    return unused;
}

static pthread_t start_thread(void *(*work)(void *), void *argument) {
    pthread_t thread;
    errno = pthread_create(&thread, NULL, work, argument);
    MUST(errno ? -1 : 0);
    return thread;
}

/* A child that lives as long as this process. */
static pid_t start_child(void) {
    struct pair life = make_pipe(0);
    pid_t child = MUST(fork());
    if (child == 0) {
        close(life.writer);
        _exit(read(life.reader, buffer, 1));
    }
    return child;
}
