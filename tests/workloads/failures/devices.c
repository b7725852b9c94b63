/* Terminals, loop devices and network devices. */
#include <linux/if_packet.h>
#include <linux/if_tun.h>
#include <linux/loop.h>
#include <sys/sysmacros.h>

static int open_device(mode_t kind, int major, int minor) {
    unlink("device");
    MUST(mknod("device", kind | 0600, makedev(major, minor)));
    return MUST(open("device", O_RDWR | O_NOCTTY));
}

/* Returns the master of a new pair, whose other end is pts/0. */
static int open_terminal(void) {
    MUST(mount("none", make_directory("pts", 0777), "devpts", 0, "ptmxmode=666"));
    return MUST(open("pts/ptmx", O_RDWR | O_NOCTTY));
}

static int open_loop(int minor) {
    int device = open_device(S_IFBLK, 7, minor);
    struct loop_config disk = {.fd = open_file(O_RDWR), .info.lo_flags = LO_FLAGS_AUTOCLEAR};
    MUST(ftruncate(disk.fd, 1 << 20));
    MUST(ioctl(device, LOOP_CONFIGURE, &disk));
    return device;
}

CASE(open_locked_terminal, EIO, "pty_open", "tty_struct.flags") {
    open_terminal();
    FAIL(openat, AT_FDCWD, "pts/0", O_RDWR);
}

CASE(take_terminal_without_leading, EPERM, "tiocsctty tty_jobctrl_ioctl", "signal_struct.leader") { FAIL(ioctl, open_terminal(), TIOCSCTTY); }

CASE(open_tty_without_one, ENXIO, "tty_open_current_tty tty_open", "signal_struct.tty") {
    MUST(setsid());
    MUST(mknod("tty", S_IFCHR | 0600, makedev(5, 0)));
    FAIL(openat, AT_FDCWD, "tty", O_RDWR);
}

CASE(loop_status_of_unbound, ENXIO, "loop_get_status", "loop_device.lo_state") { FAIL(ioctl, open_device(S_IFBLK, 7, 1), LOOP_GET_STATUS64, buffer); }

CASE(write_past_end_of_disk, ENOSPC, "blkdev_write_iter", "block_device.bd_nr_sectors") { FAIL(pwrite64, open_loop(2), buffer, 512, 1 << 20); }

CASE(tun_write_before_attaching, EBADFD, "tun_chr_write_iter", "tun_file.tun") { FAIL(write, open_device(S_IFCHR, 10, 200), buffer, 64); }

CASE(rename_to_bad_name, EINVAL, "dev_get_valid_name dev_prep_valid_name", "user") {
    MUST(unshare(CLONE_NEWNET));
    FAIL(ioctl, udp_socket(), SIOCSIFNAME, &(struct ifreq){.ifr_name = "lo", .ifr_newname = "a/b"});
}

CASE(packet_on_down_device, ENETDOWN, "packet_snd packet_sendmsg", "net_device.flags") {
    MUST(unshare(CLONE_NEWNET));
    struct sockaddr_ll to = {AF_PACKET, .sll_ifindex = 1};
    FAIL(sendto, MUST(socket(AF_PACKET, SOCK_RAW, 0)), buffer, 64, 0, &to, sizeof to);
}

CASE(packet_longer_than_mtu, EMSGSIZE, "packet_snd packet_sendmsg", "net_device.mtu") {
    struct sockaddr_ll to = {AF_PACKET, .sll_ifindex = 1};
    FAIL(sendto, MUST(socket(AF_PACKET, SOCK_RAW, 0)), buffer, 70000, 0, &to, sizeof to);
}

CASE(ipv6_address_when_disabled, EACCES, "addrconf_add_dev inet6_addr_add", "ipv6_devconf.disable_ipv6") {
    MUST(unshare(CLONE_NEWNET));
    write_text("/proc/sys/net/ipv6/conf/lo/disable_ipv6", "1");
    struct { struct in6_addr address; uint32_t prefix; int index; } request = {.address.s6_addr = {0xfd, [15] = 1}, 64, if_nametoindex("lo")};
    FAIL(ioctl, MUST(socket(AF_INET6, SOCK_DGRAM, 0)), SIOCSIFADDR, &request);
}

CASE(packet_version_after_ring, EBUSY, "packet_setsockopt", "packet_ring_buffer.pg_vec") {
    int sock = MUST(socket(AF_PACKET, SOCK_RAW, 0));
    MUST(setsockopt(sock, SOL_PACKET, PACKET_RX_RING, &(struct tpacket_req){PAGE, 1, PAGE, 1}, sizeof(struct tpacket_req)));
    FAIL(setsockopt, sock, SOL_PACKET, PACKET_VERSION, &(int){TPACKET_V2}, sizeof(int));
}

CASE(loop_configured_twice, EBUSY, "loop_configure", "loop_device.lo_state") {
    int device = open_loop(3);
    FAIL(ioctl, device, LOOP_CONFIGURE, &(struct loop_config){.fd = MUST(open("file", O_RDWR))});
}

CASE(open_disk_exclusively_twice, EBUSY, "bd_prepare_to_claim", "block_device.bd_holder") {
    open_loop(4);
    MUST(open("device", O_RDWR | O_EXCL));
    FAIL(openat, AT_FDCWD, "device", O_RDWR | O_EXCL);
}

CASE(write_to_full_device, ENOSPC, "write_full", "file_operations.write") { FAIL(write, open_device(S_IFCHR, 1, 7), buffer, 1); }

CASE(write_hung_up_terminal, EIO, "hung_up_tty_write", "file.f_op") {
    int master = open_terminal();
    MUST(ioctl(master, TIOCSPTLCK, &(int){0}));
    int terminal = MUST(open("pts/0", O_RDWR | O_NOCTTY));
    close(master);
    FAIL(write, terminal, "x", 1);
}

CASE(map_part_of_packet_ring, EINVAL, "packet_mmap", "packet_ring_buffer.pg_vec_len vm_area_struct.vm_end") {
    int sock = MUST(socket(AF_PACKET, SOCK_RAW, 0));
    struct tpacket_req ring = {PAGE, 4, PAGE / 2, 8};
    MUST(setsockopt(sock, SOL_PACKET, PACKET_RX_RING, &ring, sizeof ring));
    FAIL(mmap, 0, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, sock, 0);
}

CASE(unload_module_unprivileged, EPERM, "sys_delete_module", NO_CAPABILITY) {
    become_nobody();
    FAIL(delete_module, "absent", O_NONBLOCK);
}
