/* Ordinary ways for a system call to fail, each with its cause. failures/case.h explains a case.
 *
 *     ptslice record --vm --values -s all --where 'comm == "failing"' -- ./failures [CASE..]
 *
 * A thread is named "failing" only for the call that is to fail, so that call is the thread's first window.
 * Each case prints a line, with tabs between: name, thread, expected errno, actual errno, functions, cause. */
#include "failures/case.h"

#include "failures/bpf.c"
#include "failures/devices.c"
#include "failures/events.c"
#include "failures/files.c"
#include "failures/io_uring.c"
#include "failures/ipc.c"
#include "failures/keys.c"
#include "failures/memory.c"
#include "failures/namespaces.c"
#include "failures/netlink.c"
#include "failures/paths.c"
#include "failures/processes.c"
#include "failures/security.c"
#include "failures/settings.c"
#include "failures/sockets.c"
#include "failures/waits.c"

static bool is_named(const char *name, char **names) {
    for (; *names; names++)
        if (strcmp(*names, name) == 0) return true;
    return false;
}

/* The cases share mounts, IPC objects and a loopback interface with each other, and with nobody else. */
static void isolate(void) {
    MUST(unshare(CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS));
    MUST(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
    MUST(mount("none", "/dev/shm", "tmpfs", 0, NULL));
    MUST(chdir("/dev/shm"));
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    int control = udp_socket();
    MUST(ioctl(control, SIOCSIFFLAGS, &loopback));
    close(control);
}

/* Each case has a process and an empty directory of its own. */
static void run(const struct failure *failure) {
    *outcome = (struct outcome){0};
    pid_t child = MUST(fork());
    if (child == 0) {
        MUST(mkdir(failure->name, 0777));
        MUST(chdir(failure->name));
        failure->provoke();
        _exit(0);
    }
    MUST(waitpid(child, NULL, 0));
    printf("%s\t%d\t%d\t%d\t%s\t%s\n", failure->name, outcome->thread, failure->error, outcome->error,
           failure->functions, failure->cause);
}

int main(int argc, char **argv) {
    if (!getenv("PTSLICE_GUEST")) {
        fputs("failures: this changes system settings, so it runs only in ptslice's guest\n", stderr);
        return 2;
    }
    outcome = (void *)MUST(mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    setlinebuf(stdout);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    umask(0);
    isolate();
    for (const struct failure *failure = first_failure; failure; failure = failure->next)
        if (argc == 1 || is_named(failure->name, argv + 1)) run(failure);
    return 0;
}
