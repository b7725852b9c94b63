/* Small programs whose system calls are known. Usage: scenarios NAME [COUNT] */
#define _GNU_SOURCE
#include <fcntl.h>
#include <glob.h>
#include <linux/bpf.h>
#include <linux/sched.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static int count = 1;
static char *self;

static long must(long result, const char *what) {
    if (result < 0) {
        perror(what);
        exit(1);
    }
    return result;
}

static void nap(long ms) {
    struct timespec time = {ms / 1000, ms % 1000 * 1000000};
    syscall(SYS_nanosleep, &time, 0);
}

/* Waits until every thread of a process is in this state of /proc/PID/stat. */
static void await_state(pid_t pid, char state) {
    char pattern[64];
    snprintf(pattern, sizeof pattern, "/proc/%d/task/*/stat", pid);
    for (size_t others = 1; others; usleep(1000)) {
        glob_t threads;
        if (glob(pattern, 0, 0, &threads)) exit(1);
        others = 0;
        for (size_t i = 0; i < threads.gl_pathc; i++) {
            char line[128] = "";
            int file = open(threads.gl_pathv[i], O_RDONLY);
            others += read(file, line, sizeof line - 1) > 0 && strrchr(line, ')')[2] != state;
            close(file);
        }
        globfree(&threads);
    }
}

/* The recorder is our parent. It sleeps only when no buffer asks to be drained. */
static void await_idle_recorder(void) { await_state(getppid(), 'S'); }

/* A call that nothing else makes, and that carries a number in its first argument. */
static long numbered(long number) { return syscall(SYS_getpgid, -1 - number); }

static void numbers(void) {
    for (int i = 0; i < count; i++) numbered(i);
}

/* The recorder, our parent, can't drain its buffers during the middle third. */
static void starve(void) {
    for (int i = 0; i < 3 * count; i++) {
        if (i == count) kill(getppid(), SIGSTOP), await_state(getppid(), 'T');
        if (i == 2 * count) kill(getppid(), SIGCONT);
        if (i >= 2 * count && i % 4 == 0) await_idle_recorder();
        numbered(i);
    }
}

/* Only the call after COUNT others fails, and only the sleep after those is long. */
static void incident(void) {
    for (int i = 0; i < count; i++) syscall(SYS_getpgid, 0), nap(0);
    numbered(0);
    nap(600);
    pause();
}

static void sleeper(void) { nap(300); }

/* A binary tree of processes, COUNT deep. Each prints a line before each of its execve calls. */
static void spawn(void) {
    char depth[16];
    snprintf(depth, sizeof depth, "%d", count - 1);
    for (int i = 0; count > 0 && i < 2; i++) {
        if ((i ? vfork() : fork()) != 0) continue;
        must(write(1, "execve\nexecve\n", 14), "write");
        execl("/no/such/program", "missing", NULL);
        execl(self, self, "spawn", depth, NULL);
        _exit(1);
    }
    while (wait(0) > 0) {}
}

static void *exec_self(void *unused) {
    must(execl(self, self, "numbers", "0", NULL), "execl");
    return unused;
}

/* A thread that calls execve takes over the id of its process in the middle of the call. */
static void usurper(void) {
    pthread_t thread;
    pthread_create(&thread, 0, exec_self, 0);
    pause();
}

static int wake[2];
static void on_alarm(int number) { must(write(wake[1], &number, 1), "write"); }

/* A readv that a signal restarts, a fork, and an execveat: calls that end in odd ways. */
static void odd(void) {
    char byte, *arguments[] = {self, "numbers", "0", NULL};
    struct iovec vector = {&byte, 1};
    must(pipe(wake), "pipe");
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm, .sa_flags = SA_RESTART}, 0);
    /* The signal comes once the readv sleeps, from a child that makes none of the recorded calls. */
    if (must(syscall(SYS_clone3, &(struct clone_args){0}, sizeof(struct clone_args)), "clone3") == 0) {
        await_state(getppid(), 'S');
        kill(getppid(), SIGALRM);
        syscall(SYS_exit, 0);
    }
    must(readv(wake[0], &vector, 1), "readv");
    if (syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) == 0) _exit(0);
    wait(0);
    must(syscall(SYS_execveat, AT_FDCWD, self, arguments, environ, 0), "execveat");
}

static void opens(void) {
    syscall(SYS_openat, AT_FDCWD, "/dev/null", O_RDONLY);
    syscall(SYS_openat, AT_FDCWD, "/dev/missing", O_RDONLY);
    syscall(SYS_openat, 99, "zero", O_RDONLY);
}

/* Loads a socket filter that keeps 3 bytes, and runs it inside a sendto. */
static void bpf(void) {
    struct bpf_insn code[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K, .imm = 3}, {.code = BPF_JMP | BPF_EXIT}};
    union bpf_attr load = {.prog_type = BPF_PROG_TYPE_SOCKET_FILTER, .insn_cnt = 2, .prog_name = "keep_three",
                           .insns = (unsigned long)code, .license = (unsigned long)"GPL"};
    int pair[2], program = must(syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load), "bpf");
    char text[8];
    must(socketpair(AF_UNIX, SOCK_DGRAM, 0, pair), "socketpair");
    must(setsockopt(pair[1], SOL_SOCKET, SO_ATTACH_BPF, &program, sizeof program), "attach");
    must(send(pair[0], "abcdef", 6, 0), "send");
    if (read(pair[1], text, sizeof text) != 3) exit(1);
    /* The program stays loaded until the recording has ended, and so until it has been copied. */
    if (syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) == 0) pause();
}

/* Not zero, or the kernel would write to it when it clears .bss. */
volatile int opened = -1;

static void watched(void) {
    for (int i = 0; i < count; i++) {
        getuid();
        opened = 1;
        numbered(i);
    }
}

__attribute__((noinline)) int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
__attribute__((noinline)) long compute(int n) { return fibonacci(n) + atoi(self); }

static void functions(void) {
    for (int i = 0; i < count; i++) printf("%ld\n", compute(5 + i));
}

static pthread_barrier_t go;

static void *server_thread(void *waits) {
    if (waits) pthread_barrier_wait(&go);
    numbers();
    return 0;
}

/* Has a second thread from the start. After a line on stdin, both and a third make COUNT calls. */
static void server(void) {
    pthread_t old, young;
    pthread_barrier_init(&go, 0, 2);
    pthread_create(&old, 0, server_thread, &go);
    must(write(1, "ready\n", 6), "write");
    getchar();
    pthread_create(&young, 0, server_thread, 0);
    server_thread(&go);
    pthread_join(old, 0);
    pthread_join(young, 0);
}

int main(int argc, char **argv) {
#define SCENARIO(name) {#name, name}
    static const struct { const char *name; void (*run)(void); } all[] = {
        SCENARIO(numbers), SCENARIO(starve), SCENARIO(incident), SCENARIO(spawn),     SCENARIO(odd),
        SCENARIO(opens),   SCENARIO(bpf),    SCENARIO(watched),  SCENARIO(functions), SCENARIO(server),
        SCENARIO(usurper), SCENARIO(sleeper),
    };
    static char path[4096];
    must(readlink("/proc/self/exe", self = path, sizeof path - 1), "readlink");
    if (argc > 2) count = atoi(argv[2]);
    for (size_t i = 0; argc > 1 && i < sizeof all / sizeof *all; i++)
        if (!strcmp(argv[1], all[i].name)) return all[i].run(), 0;
    return 2;
}
