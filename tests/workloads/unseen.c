/* Calls that the usual tracepoints don't show. Usage: unseen STEP.. does each step in turn.
 *
 *   refuse          makes seccomp answer getpgid with EPERM
 *   trap            makes seccomp answer it with a SIGSYS, which is ignored
 *   hide=SYSTEM/EVENT, pass=SYSTEM/EVENT
 *                   attaches a BPF program that returns 0, or 1
 *   NUMBER          calls getpgid so many times
 *   fork            goes on in a child, and waits for it
 *   mappings        maps a page and forks, 15 times each
 *   -- COMMAND..    runs the command; the programs stay attached until it ends
 */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <linux/bpf.h>
#include <linux/filter.h>
#include <linux/perf_event.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static void answer_getpgid(unsigned action) {
    struct sock_filter steps[] = {
        {BPF_LD | BPF_W | BPF_ABS, 0, 0, offsetof(struct seccomp_data, nr)},
        {BPF_JMP | BPF_JEQ | BPF_K, 1, 0, SYS_getpgid},
        {BPF_RET | BPF_K, 0, 0, SECCOMP_RET_ALLOW},
        {BPF_RET | BPF_K, 0, 0, action},
    };
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, steps})) err(1, "seccomp");
}

static void attach(const char *tracepoint, int result) {
    struct perf_event_attr attr = {.type = PERF_TYPE_TRACEPOINT, .size = sizeof attr};
    char path[256];
    snprintf(path, sizeof path, "/sys/kernel/tracing/events/%s/id", tracepoint);
    FILE *file = fopen(path, "r");
    if (!file || fscanf(file, "%llu", &attr.config) != 1) err(1, "%s", path);

    struct bpf_insn body[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K, .imm = result}, {.code = BPF_JMP | BPF_EXIT}};
    union bpf_attr load;
    memset(&load, 0, sizeof load);
    load.prog_type = BPF_PROG_TYPE_TRACEPOINT;
    load.insn_cnt = 2;
    load.insns = (long)body;
    load.license = (long)"MIT";
    strcpy(load.prog_name, "stranger");
    long program = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
    long event = syscall(SYS_perf_event_open, &attr, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
    if (ioctl(event, PERF_EVENT_IOC_SET_BPF, program)) err(1, "can't attach to %s", tracepoint);
}

static void go_on_in_a_child(void) {
    int status;
    if (!fork()) return;
    wait(&status);
    exit(WEXITSTATUS(status));
}

static void mappings(void) {
    for (int i = 0; i < 15; i++) {
        munmap(mmap(0, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
        if (!fork()) _exit(0);
        wait(0);
    }
}

static void ignore(int signal) { (void)signal; }

int main(int argc, char **argv) {
    signal(SIGSYS, ignore);
    for (int i = 1; i < argc; i++) {
        const char *step = argv[i];
        if (!strcmp(step, "refuse")) answer_getpgid(SECCOMP_RET_ERRNO | EPERM);
        else if (!strcmp(step, "trap")) answer_getpgid(SECCOMP_RET_TRAP);
        else if (!strncmp(step, "hide=", 5)) attach(step + 5, 0);
        else if (!strncmp(step, "pass=", 5)) attach(step + 5, 1);
        else if (!strcmp(step, "fork")) go_on_in_a_child();
        else if (!strcmp(step, "mappings")) mappings();
        else if (!strcmp(step, "--")) {
            go_on_in_a_child();
            execvp(argv[i + 1], argv + i + 1);
            err(1, "%s", argv[i + 1]);
        } else
            for (int count = atoi(step); count > 0; count--) syscall(SYS_getpgid, -1L);
    }
}
