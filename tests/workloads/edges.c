/* Programs at the edges of what can be recorded. Usage: edges NAME.. runs each in turn. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/io_uring.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static long must(long result, const char *what) {
    if (result < 0) {
        perror(what);
        exit(1);
    }
    return result;
}

/* A call that nothing else makes, and that carries a number in its first argument. */
static void numbered(long number) { syscall(SYS_getpgid, -1 - number); }

static pid_t child(void) { return must(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0), "clone"); }

static void pin(pid_t pid, int cpu) {
    cpu_set_t set = {0};
    CPU_SET(cpu, &set);
    must(sched_setaffinity(pid, sizeof set, &set), "sched_setaffinity");
}

/* Call 1 passes a seccomp filter, and the filter refuses call 2. */
static void filtered(void) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[0])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, -1 - 2, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    if (child() == 0) {
        must(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, code}), "seccomp");
        numbered(1);
        numbered(2);
        _exit(0);
    }
    wait(0);
}

static void *die_in_call_7(void *unused) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getpgid, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_THREAD),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    must(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, code}), "seccomp");
    numbered(7);
    exit(1);
}

/* A filter kills one thread, and the process goes on. */
static void killed(void) {
    pthread_t thread;
    if (pthread_create(&thread, 0, die_in_call_7, 0) || pthread_join(thread, 0)) exit(1);
}

/* Call 3 stops for a debugger at its entry and at its exit. */
static void debugged(void) {
    int status;
    pid_t pid = child();
    if (pid == 0) {
        must(ptrace(PTRACE_TRACEME, 0, 0, 0), "ptrace");
        raise(SIGSTOP);
        numbered(3);
        _exit(0);
    }
    while (wait(&status) == pid && WIFSTOPPED(status)) must(ptrace(PTRACE_SYSCALL, pid, 0, 0), "ptrace");
}

static void on_signal(int number) { numbered(4); }

/* The handler runs on the way out of the kill. */
static void signalled(void) {
    signal(SIGUSR1, on_signal);
    kill(getpid(), SIGUSR1);
}

/* One call of clock_gettime that the vDSO answers, and one that it can't. */
static void clocks(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
}

/* A pwrite that has a workqueue run refresh_vm_stats, and a request that an io_uring worker serves. */
static void delegated(void) {
    must(pwrite(open("/proc/sys/vm/stat_refresh", O_WRONLY), "1", 1, 0), "stat_refresh");
    struct io_uring_params ring = {0};
    int file = must(syscall(SYS_io_uring_setup, 1, &ring), "io_uring_setup");
    char *queue = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, IORING_OFF_SQ_RING);
    struct io_uring_sqe *entry = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, IORING_OFF_SQES);
    *entry = (struct io_uring_sqe){.opcode = IORING_OP_NOP, .flags = IOSQE_ASYNC};
    *(unsigned *)(queue + ring.sq_off.tail) = 1;
    must(syscall(SYS_io_uring_enter, file, 1, 1, IORING_ENTER_GETEVENTS, 0, 0), "io_uring_enter");
}

/* Call 5 goes through the 32-bit entry. */
static void int80(void) {
    long getpgid_32 = 132;
    asm volatile("int $0x80" : "+a"(getpgid_32) : "b"(-1 - 5) : "r8", "r9", "r10", "r11", "memory");
}

/* Call 6, for a second program to be told from the first. */
static void call(void) { numbered(6); }

/* On overlayfs, do_dentry_open runs once more inside itself. */
static void stacked(void) { must(open("/etc/passwd", O_RDONLY), "/etc/passwd"); }

/* A readv that begins on CPU 0, sleeps, and ends on CPU 1. */
static void migrating(void) {
    char byte, line[128] = "", path[32];
    int wake[2];
    must(pipe(wake), "pipe");
    pin(0, 0);
    pid_t pid = child();
    if (pid == 0) _exit(readv(wake[0], &(struct iovec){&byte, 1}, 1) != 1);
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    for (int file = must(open(path, O_RDONLY), path); !strstr(line, ") S "); usleep(1000))
        must(pread(file, line, sizeof line - 1, 0), path);
    pin(pid, 1);
    must(write(wake[1], "", 1), "write");
    wait(0);
}

/* Runs three instructions that are in no file. */
__attribute__((noinline)) void generated(void) {
    void *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, "\x90\x90\xc3", 3);
    ((void (*)(void))code)();
}

asm(".globl two_nops\n.type two_nops, @function\n two_nops: nop\n nop\n ret\n .size two_nops, . - two_nops\n");
void two_nops(void);

/* Makes the two NOPs one, and runs that. */
__attribute__((noinline)) void rewritten(void) {
    volatile char *code = (volatile char *)two_nops;
    must(mprotect((void *)((size_t)code & -4096), 4096, PROT_READ | PROT_WRITE | PROT_EXEC), "mprotect");
    code[0] = 0x66;
    two_nops();
}

/* Two functions whose first instructions have different lengths. */
asm(".globl narrow, wide\n"
    ".type narrow, @function\n narrow: xor %eax, %eax\n ret\n .size narrow, . - narrow\n"
    ".type wide, @function\n wide: mov $1, %eax\n ret\n .size wide, . - wide\n");
void narrow(void), wide(void);

/* Not zero, or the kernel would write to them when it clears .bss. */
volatile int first = -1, second = -1;

/* Writes to `first` and `second` in turn, 50 times. */
static void watched(void) {
    for (int i = 0; i < 50; i++) first = i, second = i;
}

int main(int argc, char **argv) {
#define EDGE(name) {#name, name}
    static const struct { const char *name; void (*run)(void); } all[] = {
        EDGE(filtered), EDGE(debugged),  EDGE(signalled), EDGE(clocks), EDGE(delegated), EDGE(int80),   EDGE(call),
        EDGE(stacked),  EDGE(migrating), EDGE(generated), EDGE(narrow), EDGE(wide),      EDGE(watched),
        EDGE(killed),   EDGE(rewritten),
    };
    for (char **name = argv + 1; *name; name++) {
        size_t i = 0;
        while (strcmp(*name, all[i].name))
            if (++i == sizeof all / sizeof *all) return 2;
        all[i].run();
    }
    return 0;
}
