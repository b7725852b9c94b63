/* Puts odd numbers into kernel structs, and makes one call for each that has to read it back.
 * The thread is named "typed" only for those calls. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static long must(long result) {
    if (result != -1) return result;
    perror("setup");
    exit(1);
}

int main(void) {
    /* Beyond the descriptors that files_struct has in itself. */
    int file = must(dup2(must(open("/dev/shm/file", O_RDWR | O_CREAT | O_APPEND, 0640)), 300));
    must(lseek(file, 4321, SEEK_SET));

    struct rlimit limit = {777, 888};
    must(setrlimit(RLIMIT_NOFILE, &limit));

    int sock = must(socket(AF_INET, SOCK_STREAM, 0)), probes = 93;
    socklen_t size = sizeof probes;
    must(setsockopt(sock, IPPROTO_TCP, TCP_KEEPCNT, &probes, size));

    int queue = must(msgget(IPC_PRIVATE, 0600));
    struct msqid_ds state;
    must(msgctl(queue, IPC_STAT, &state));
    state.msg_qbytes = 55;
    must(msgctl(queue, IPC_SET, &state));
    struct { long type; char text[60]; } message = {1};

    char *page = (char *)must((long)mmap(NULL, 4096, PROT_READ, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    int shared = must(open("/proc/self/exe", O_RDONLY));
    must(setresgid(0, 0, 4242));
    gid_t groups[3];

    prctl(PR_SET_NAME, "typed");
    syscall(SYS_lseek, file, 0, SEEK_CUR);
    syscall(SYS_fcntl, file, F_GETFL, 0);
    syscall(SYS_dup2, file, 800);
    syscall(SYS_getsockopt, sock, IPPROTO_TCP, TCP_KEEPCNT, &probes, &size);
    syscall(SYS_msgsnd, queue, &message, sizeof message.text, IPC_NOWAIT);
    syscall(SYS_mprotect, page, 4096, PROT_READ);
    syscall(SYS_getresgid, &groups[0], &groups[1], &groups[2]);
    syscall(SYS_fstat, shared, &(struct stat){0});
    syscall(SYS_renameat2, AT_FDCWD, "/dev/shm/absent", AT_FDCWD, "/dev/shm/\"new\"\n", RENAME_NOREPLACE);
    prctl(PR_SET_NAME, "done");
}
