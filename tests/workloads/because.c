/* Calls that fail on values which this program chooses. Each system call of tests/because is made once,
 * but for io_uring_enter. Prints the text of netlink's extended ACK. Only for the guest, as root. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/io_uring.h>
#include <linux/rtnetlink.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#define UNMAPPED 0x10000000L
#define MANY 32000
#define NOBODY 65534

#define MUST(step) must((long)(step), #step)
static long must(long result, const char *step) {
    if (result != -1) return result;
    fprintf(stderr, "because: %s: %m\n", step);
    exit(1);
}

#define FAILS(error, ...) MUST(syscall(__VA_ARGS__) == -1 && errno == error ? 0 : -1)

static void add_address_with_prefix_40(void) {
    struct {
        struct nlmsghdr header;
        struct ifaddrmsg address;
    } request = {{sizeof request, RTM_NEWADDR, NLM_F_REQUEST | NLM_F_ACK}, {AF_INET, .ifa_prefixlen = 40, .ifa_index = 1}};
    struct {
        struct nlmsghdr header;
        struct nlmsgerr error;
        struct nlattr attribute;
        char message[200];
    } ack = {0};
    int route = MUST(socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE)), on = 1;
    MUST(setsockopt(route, SOL_NETLINK, NETLINK_EXT_ACK, &on, sizeof on));
    MUST(setsockopt(route, SOL_NETLINK, NETLINK_CAP_ACK, &on, sizeof on));
    MUST(syscall(SYS_sendto, route, &request, sizeof request, 0, NULL, 0));
    MUST(read(route, &ack, sizeof ack));
    MUST(ack.error.error == -EINVAL && ack.attribute.nla_type == NLMSGERR_ATTR_MSG ? 0 : -1);
    puts(ack.message);
}

/* The first submission succeeds. Of the second's two requests, the one with user_data 0xbad fails. */
static void submit_twice(int read_only) {
    struct io_uring_params layout = {0};
    int ring = MUST(syscall(SYS_io_uring_setup, 4, &layout));
    char *queue = (char *)MUST(mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQ_RING));
    struct io_uring_sqe *requests = (void *)MUST(mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQES));
    unsigned *tail = (unsigned *)(queue + layout.sq_off.tail), *order = (unsigned *)(queue + layout.sq_off.array);
    requests[0] = requests[1] = (struct io_uring_sqe){.opcode = IORING_OP_NOP, .user_data = 1};
    requests[2] = (struct io_uring_sqe){.opcode = IORING_OP_WRITE, .fd = read_only, .addr = (long)"x", .len = 1, .user_data = 0xbad};
    for (int i = 0; i < 3; i++) order[i] = i;
    for (int count = 1; count <= 2; count++) {
        *tail += count;
        MUST(syscall(SYS_io_uring_enter, ring, count, 0, 0, NULL, 0));
    }
}

/* Millions of instructions, and then the results can't be stored. */
static void poll_many_from_read_only_memory(int file) {
    struct pollfd *polled = (void *)MUST(mmap(NULL, MANY * sizeof *polled, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    for (int i = 0; i < MANY; i++) polled[i] = (struct pollfd){file, POLLIN};
    MUST(mprotect(polled, MANY * sizeof *polled, PROT_READ));
    MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){MANY, MANY}));
    FAILS(EFAULT, SYS_ppoll, polled, MANY, NULL, NULL, 0);
}

int main(void) {
    int read_only = MUST(dup2(MUST(open("/dev/null", O_RDONLY)), 17));
    FAILS(EBADF, SYS_pwrite64, read_only, "x", 1, 0);
    FAILS(ENOENT, SYS_chdir, "/dev/shm/absent");
    FAILS(EFAULT, SYS_sysinfo, UNMAPPED);
    add_address_with_prefix_40();
    submit_twice(read_only);
    poll_many_from_read_only_memory(read_only);

    MUST(setrlimit(RLIMIT_NOFILE, &(struct rlimit){41, 41}));
    FAILS(EBADF, SYS_dup3, read_only, 57, 0);

    struct sockaddr_in low_port = {AF_INET, htons(77), {htonl(INADDR_LOOPBACK)}};
    int server = MUST(socket(AF_INET, SOCK_STREAM, 0));
    MUST(setresuid(NOBODY, NOBODY, NOBODY));
    FAILS(EACCES, SYS_bind, server, &low_port, sizeof low_port);
}
