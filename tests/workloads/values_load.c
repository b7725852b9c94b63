/* Calls and instructions whose values are known. Usage: values_load plain | hard | locked
 *   plain   a few calls that succeed or fail, on one CPU
 *   hard    a read that sleeps and wakes on another CPU, a signal, faults, and one long call
 *   locked  each kind of locked instruction in user space, between getpgid and getsid; then a long loop between them */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

static const char message[] = "carried from one CPU to the other";
static int ends[2];
static atomic_int sleeper;

static void *fresh_pages(size_t size) {
    return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void plain(void) {
    char byte;
    int file = open("/dev/shm/present", O_CREAT | O_RDONLY, 0600);
    open("/dev/shm/absent", O_RDONLY);
    syscall(SYS_write, file, "x", 1);
    syscall(SYS_pipe, ends);
    syscall(SYS_write, ends[1], message, sizeof message);
    syscall(SYS_pread64, ends[0], &byte, 1, 0);
    syscall(SYS_uname, fresh_pages(4096));
    syscall(SYS_uname, 8);
    syscall(SYS_fcntl, file, F_SETFL, O_APPEND);
    syscall(SYS_setuid, 1000);
    syscall(SYS_setuid, 0);
}

static void pin(pid_t thread, int cpu) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    if (sched_setaffinity(thread, sizeof set, &set)) exit(1);
}

/* The kernel shows a call's number only while the thread is blocked in it. */
static void await_block_in(int call) {
    char path[64];
    for (int found = -1; found != call; usleep(1000)) {
        snprintf(path, sizeof path, "/proc/self/task/%d/syscall", sleeper);
        FILE *file = fopen(path, "r");
        if (file && fscanf(file, "%d", &found) != 1) found = -1;
        if (file) fclose(file);
    }
}

static void *sleep_twice(void *unused) {
    struct iovec vector = {fresh_pages(4096), sizeof message};
    pin(0, 0);
    sleeper = gettid();
    syscall(SYS_readv, ends[0], &vector, 1);
    syscall(SYS_pause);
    return unused;
}

static void on_signal(int number) { (void)number; }

static void hard(void) {
    pthread_t thread;
    signal(SIGUSR1, on_signal);
    syscall(SYS_pipe, ends);
    pthread_create(&thread, NULL, sleep_twice, NULL);
    await_block_in(SYS_readv);
    pin(sleeper, 1);
    syscall(SYS_write, ends[1], message, sizeof message);
    await_block_in(SYS_pause);
    pthread_kill(thread, SIGUSR1);
    pthread_join(thread, NULL);

    /* The second page faults in the middle of the copy. */
    char *pages = fresh_pages(8192);
    pages[0] = 1;
    syscall(SYS_uname, pages + 4000);
    syscall(SYS_uname, 8);
    syscall(SYS_madvise, fresh_pages(1 << 20), 1 << 20, MADV_POPULATE_WRITE);
}

/* A plain load follows each, so the log has the true value to compare with. */
#define LOCKED(instructions) __asm__ volatile(instructions "; mov (%0), %%rax" : : "D"(words) : "rax", "rbx", "rcx", "rdx", "memory")

static void locked(void) {
    static _Alignas(16) uint64_t words[2];
    words[0] = 100;
    syscall(SYS_getpgid, 0);
    LOCKED("mov (%0), %%rax");
    LOCKED("lock addq $5, (%0)");
    LOCKED("lock subq $2, (%0)");
    LOCKED("lock incq (%0)");
    LOCKED("lock decl (%0)");
    LOCKED("stc; lock adcq $1, (%0)");
    LOCKED("stc; lock sbbq $2, (%0)");
    LOCKED("lock orq $1, (%0)");
    LOCKED("lock andq $0x3f, (%0)");
    LOCKED("lock xorq $3, (%0)");
    LOCKED("lock btsq $6, (%0)");
    LOCKED("lock btrq $2, (%0)");
    LOCKED("mov $1, %%ecx; lock btcq %%rcx, (%0)");
    LOCKED("lock notb (%0)");
    LOCKED("lock negb (%0)");
    LOCKED("mov $1, %%ecx; lock xaddq %%rcx, (%0)");
    LOCKED("mov $7, %%ecx; xchgq %%rcx, (%0)");
    LOCKED("mov $6, %%eax; mov $8, %%ecx; lock cmpxchgq %%rcx, (%0)");
    LOCKED("mov $7, %%eax; mov $9, %%ecx; lock cmpxchgq %%rcx, (%0)");
    LOCKED("mov $9, %%eax; mov $1, %%edx; mov $10, %%ebx; xor %%ecx, %%ecx; lock cmpxchg16b (%0)");
    LOCKED("mov $9, %%eax; xor %%edx, %%edx; mov $11, %%ebx; xor %%ecx, %%ecx; lock cmpxchg16b (%0)");
    LOCKED("mov $11, %%eax; xor %%edx, %%edx; mov $12, %%ebx; xor %%ecx, %%ecx; lock cmpxchg8b (%0)");
    LOCKED("lock addw $1, 1(%0)");
    syscall(SYS_getsid, 0);
    for (int window = 0; window < 2; window++) {
        syscall(SYS_getpgid, 0);
        for (volatile int round = 0; round < 100000; round++) {}
        syscall(SYS_getsid, 0);
    }
}

int main(int count, char **arguments) {
    const char *mode = count > 1 ? arguments[1] : "";
    if (!strcmp(mode, "plain")) plain();
    else if (!strcmp(mode, "hard")) hard();
    else if (!strcmp(mode, "locked")) locked();
    else return 2;
}
