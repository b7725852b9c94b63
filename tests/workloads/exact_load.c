/* A little of everything that a kernel does, and much of the code that it makes while it runs.
 *
 * exact_load prepare CMD..   leaves filters and a module in the kernel, and runs CMD
 * exact_load run             the workload, which inherits those
 *
 * The modules lie in the working directory. The length of a send tells which filter it runs. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <linux/filter.h>
#include <linux/io_uring.h>
#include <linux/seccomp.h>
#include <net/if.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define must(call) checked((long)(call), #call)
#define COUNT(array) (sizeof(array) / sizeof *(array))

enum { EARLY_EBPF = 100, EARLY_CLASSIC = 102, CLASSIC = 1000, EBPF = 2000 };

static char buffer[4096];

static long checked(long result, const char *call) {
    if (result == -1) err(1, "%s", call);
    return result;
}

static void in_child(void (*work)(void)) {
    int status, child = must(fork());
    if (child == 0) work(), _exit(0);
    must(waitpid(child, &status, 0));
    if (status != 0) errx(1, "a child failed: %#x", status);
}

/* No filter has a branch, so only its code tells how long it is. Each socket's filters add another
   number, since a late one that equals the early one at its address would rightly be decoded. */
static void attach_classic(int socket, int length) {
    struct sock_filter code[16];
    for (int i = 0; i < length; i++) code[i] = (struct sock_filter)BPF_STMT(BPF_ALU | BPF_ADD | BPF_K, socket);
    code[length] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, 5);
    struct sock_fprog filter = {length + 1, code};
    must(setsockopt(socket, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter));
}

/* The program is called `filter_NUMBER`. Returns the 64-byte chunk in which it starts. */
static unsigned long attach_ebpf(int socket, int number) {
    struct bpf_insn code[16];
    int length = 1 + number % 3;
    for (int i = 0; i < length; i++) code[i] = (struct bpf_insn){.code = BPF_ALU | BPF_MOV | BPF_K, .imm = 5};
    code[length] = (struct bpf_insn){.code = BPF_JMP | BPF_EXIT};
    union bpf_attr load = {.prog_type = BPF_PROG_TYPE_SOCKET_FILTER, .insn_cnt = length + 1,
                           .insns = (unsigned long)code, .license = (unsigned long)"GPL"};
    snprintf(load.prog_name, sizeof load.prog_name, "filter_%d", number);
    int program = must(syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load));
    must(setsockopt(socket, SOL_SOCKET, SO_ATTACH_BPF, &program, sizeof program));

    unsigned long address = 0;
    struct bpf_prog_info info = {.nr_jited_ksyms = 1, .jited_ksyms = (unsigned long)&address};
    union bpf_attr query = {.info = {program, sizeof info, (unsigned long)&info}};
    must(syscall(SYS_bpf, BPF_OBJ_GET_INFO_BY_FD, &query, sizeof query.info));
    close(program);
    return address / 64;
}

static void send_through(int sender, int receiver, int length) {
    must(send(sender, buffer, length, 0));
    if (read(receiver, buffer, sizeof buffer) != 5) errx(1, "the filter didn't run");
}

static void filters(void) {
    send_through(EARLY_EBPF, EARLY_EBPF + 1, EBPF);
    send_through(EARLY_CLASSIC, EARLY_CLASSIC + 1, CLASSIC);
    /* Later filters take the places of these two. */
    attach_classic(EARLY_EBPF + 1, 9);
    attach_classic(EARLY_CLASSIC + 1, 9);

    int pair[2], reuses = 0;
    unsigned long places[500];
    must(socketpair(AF_UNIX, SOCK_DGRAM, 0, pair));
    for (int round = 1; reuses < 6; round++) {
        if (round == COUNT(places)) errx(1, "no address was used again");
        attach_classic(pair[1], round % 5);
        send_through(pair[0], pair[1], CLASSIC + round);
        places[round] = attach_ebpf(pair[1], round);
        send_through(pair[0], pair[1], EBPF + round);
        int earlier = 1;
        while (places[earlier] != places[round]) earlier++;
        reuses += earlier < round;
        /* The kernel frees a filter after a grace period. */
        usleep(20000);
    }
}

static void seccomp(void) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 16),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0x12345, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {COUNT(code), code};
    must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    must(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter));
    for (int i = 0; i < 5; i++) must(write(must(open("/dev/null", O_WRONLY)), buffer, 1));
}

/* Without its last byte it has no signature, which would take 25 million instructions to check. */
static void load(const char *name) {
    static char image[1 << 20];
    char path[64];
    snprintf(path, sizeof path, "%s.ko", name);
    long size = must(read(must(open(path, O_RDONLY)), image, sizeof image));
    must(syscall(SYS_init_module, image, size - 1, ""));
}

static void unload(const char *name) { must(syscall(SYS_delete_module, name, 0)); }

static void modules(void) {
    const char *names[] = {"dummy", "nlmon", "dummy", "eql"};
    unload("eql");
    for (unsigned i = 0; i < COUNT(names); i++) load(names[i]), unload(names[i]);
}

/* The host's files come through modules. */
static void files(void) {
    struct stat status;
    char path[] = "/dev/shm/exact-XXXXXX";
    int file = must(mkstemp(path));
    must(write(file, buffer, sizeof buffer));
    must(fsync(file));
    char *map = (char *)must(mmap(0, sizeof buffer, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
    must(read(must(open("/proc/self/status", O_RDONLY)), map, sizeof buffer));
    must(munmap(map, sizeof buffer));
    must(rename(path, "/dev/shm/exact"));
    must(unlink("/dev/shm/exact"));
    must(read(must(open("/etc/passwd", O_RDONLY)), buffer, 64));
    if (stat("/etc/no such file", &status) == 0 || pread(file, (void *)8, 1, 0) != -1) errx(1, "no failure");
}

static void *echo(void *listener) {
    char byte;
    int peer = must(accept(*(int *)listener, 0, 0));
    while (must(read(peer, &byte, 1))) must(write(peer, &byte, 1));
    return 0;
}

static void sockets(void) {
    struct sockaddr_in address = {AF_INET, htons(7), {htonl(INADDR_LOOPBACK)}};
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    struct epoll_event event = {EPOLLIN};
    pthread_t server;
    int listener = must(socket(AF_INET, SOCK_STREAM, 0)), client = must(socket(AF_INET, SOCK_STREAM, 0));
    int poller = must(epoll_create1(0));
    must(ioctl(listener, SIOCSIFFLAGS, &loopback));
    must(bind(listener, (void *)&address, sizeof address));
    must(listen(listener, 1));
    pthread_create(&server, 0, echo, &listener);
    must(connect(client, (void *)&address, sizeof address));
    must(epoll_ctl(poller, EPOLL_CTL_ADD, client, &event));
    for (int i = 0; i < 10; i++) {
        cpu_set_t cpus = {{1 << i % 2}};
        must(sched_setaffinity(0, sizeof cpus, &cpus));
        must(write(client, buffer, 1));
        must(epoll_wait(poller, &event, 1, -1));
        must(read(client, buffer, 1));
    }
    close(client);
    pthread_join(server, 0);
}

static void namespaces(void) {
    must(unshare(CLONE_NEWNS | CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWNET | CLONE_NEWPID));
    must(sethostname("exact", 5));
    must(mount("none", "/dev/shm", "tmpfs", 0, 0));
    in_child(sockets);
}

static void io_uring(void) {
    struct io_uring_params ring = {0};
    int fd = must(syscall(SYS_io_uring_setup, 4, &ring)), zeros = must(open("/dev/zero", O_RDONLY));
    char *queue = (char *)must(mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, IORING_OFF_SQ_RING));
    struct io_uring_sqe *entries = (void *)must(mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, IORING_OFF_SQES));
    for (unsigned i = 0; i < 3; i++) {
        entries[i] = (struct io_uring_sqe){.opcode = IORING_OP_READ, .flags = i == 2 ? IOSQE_ASYNC : 0,
                                           .fd = zeros, .addr = (unsigned long)buffer, .len = 64};
        ((unsigned *)(queue + ring.sq_off.array))[i] = i;
        *(unsigned *)(queue + ring.sq_off.tail) = i + 1;
        must(syscall(SYS_io_uring_enter, fd, 1, i + 1, IORING_ENTER_GETEVENTS, 0, 0));
    }
}

static void on_signal(int number) { getppid(); }

static void signals(void) {
    sigset_t blocked, none;
    sigemptyset(&none);
    sigfillset(&blocked);
    signal(SIGUSR1, on_signal);
    signal(SIGALRM, on_signal);
    must(raise(SIGUSR1));
    must(sigprocmask(SIG_BLOCK, &blocked, 0));
    ualarm(10000, 0);
    sigsuspend(&none);
}

static void exec(void) { must(execl("/bin/sh", "sh", "-c", "echo x | cat > /dev/null", (char *)0)); }

static void socket_pair_at(int fd) {
    int pair[2];
    must(socketpair(AF_UNIX, SOCK_DGRAM, 0, pair));
    must(dup2(pair[0], fd));
    must(dup2(pair[1], fd + 1));
}

int main(int count, char **words) {
    if (count > 2 && !strcmp(words[1], "prepare")) {
        socket_pair_at(EARLY_EBPF);
        socket_pair_at(EARLY_CLASSIC);
        attach_ebpf(EARLY_EBPF + 1, 0);
        attach_classic(EARLY_CLASSIC + 1, 2);
        load("eql");
        must(execvp(words[2], words + 2));
    }
    void (*parts[])(void) = {files, filters, seccomp, modules, namespaces, io_uring, signals, exec};
    for (unsigned i = 0; i < COUNT(parts); i++) in_child(parts[i]);
}
