/* Calls whose errno is not simply moved into place: translated, picked by a conditional move, or kept in a socket. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <net/if.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(void) {
    char byte = 0;
    int ends[2], udp = socket(AF_INET, SOCK_DGRAM, 0), tcp = socket(AF_INET, SOCK_STREAM, 0);
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    struct sockaddr_in closed = {AF_INET, htons(9), {htonl(INADDR_LOOPBACK)}};
    struct pollfd refused = {udp, POLLERR};
    if (ioctl(udp, SIOCSIFFLAGS, &loopback) || pipe(ends)) return 1;

    /* The kernel's answer to a datagram for a closed port becomes the socket's pending error. */
    if (connect(udp, (struct sockaddr *)&closed, sizeof closed) || send(udp, &byte, 1, 0) != 1) return 2;
    if (poll(&refused, 1, 10000) != 1) return 3;
    recv(udp, &byte, 1, MSG_DONTWAIT);
    recv(udp, &byte, 1, MSG_DONTWAIT);
    connect(tcp, (struct sockaddr *)&closed, sizeof closed);

    /* A pipe answers ENOIOCTLCMD, which must not reach programs. */
    ioctl(ends[0], _IO('p', 0x7f));

    /* `return copy_to_user(..) ? -EFAULT : 0`, which compilers write without a branch. */
    syscall(SYS_clock_getres, 0, 8);
    syscall(SYS_getcpu, 8, 0, 0);
    syscall(SYS_sysinfo, 8);
    syscall(SYS_getrusage, 0, 8);
    syscall(SYS_getresuid, 8, 8, 8);
    syscall(SYS_sched_getscheduler, 4000000);
    syscall(SYS_dup3, 999, 998, 0);
    syscall(SYS_fcntl, ends[0], 9999);
    syscall(SYS_listen, ends[0], 1);
    syscall(SYS_fsync, ends[0]);
    return 0;
}
