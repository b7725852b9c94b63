/* Internet sockets on the loopback interface, and Unix sockets. */
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/un.h>

#define ADDRESS(address) (struct sockaddr *)&(address), sizeof(address)
#define SOCKET_STATE "sock_common.skc_state"
#define INET_CONNECT "__inet_stream_connect"

/* Binds the socket to a free port. */
static struct sockaddr_in bind_anywhere(int sock) {
    struct sockaddr_in address = loopback_port(0);
    MUST(bind(sock, ADDRESS(address)));
    MUST(getsockname(sock, (struct sockaddr *)&address, &(socklen_t){sizeof address}));
    return address;
}

static struct sockaddr_in start_listening(int sock) {
    struct sockaddr_in address = bind_anywhere(sock);
    MUST(listen(sock, 1));
    return address;
}

static void await_error(int sock) {
    MUST(poll(&(struct pollfd){sock}, 1, -1));
}

static int unix_socket(int type) {
    return MUST(socket(AF_UNIX, type, 0));
}

static struct pair unix_pair(int type) {
    int ends[2];
    MUST(socketpair(AF_UNIX, type, 0, ends));
    return (struct pair){ends[0], ends[1]};
}

static struct sockaddr_un unix_path = {AF_UNIX, "socket"};

CASE(socket_of_unknown_family, EAFNOSUPPORT, "__sock_create", "arg1") { FAIL(socket, 200, SOCK_STREAM); }

CASE(socket_with_unknown_flag, EINVAL, "__sys_socket_create __sys_socket", "arg2") { FAIL(socket, AF_INET, SOCK_STREAM | 0x100); }

CASE(raw_socket_unprivileged, EPERM, "inet_create", NO_CAPABILITY) {
    become_nobody();
    FAIL(socket, AF_INET, SOCK_RAW, IPPROTO_ICMP);
}

CASE(listen_on_pipe, ENOTSOCK, "__sys_listen sys_listen", "file.f_op") { FAIL(listen, make_pipe(0).reader, 1); }

CASE(bind_short_address, EINVAL, "inet_bind_sk inet_bind", "arg3") { FAIL(bind, tcp_socket(), buffer, 4); }

CASE(bind_unmapped_address, EFAULT, "move_addr_to_kernel __sys_bind", "fault") { FAIL(bind, tcp_socket(), UNMAPPED, 16); }

CASE(bind_other_family, EAFNOSUPPORT, "__inet_bind", "user") { FAIL(bind, tcp_socket(), ADDRESS(unix_path)); }

CASE(bind_privileged_port, EACCES, "__inet_bind", NO_CAPABILITY) {
    struct sockaddr_in address = loopback_port(443);
    become_nobody();
    FAIL(bind, udp_socket(), ADDRESS(address));
}

CASE(bind_twice, EINVAL, "__inet_bind", "sock_common.skc_num") {
    int sock = tcp_socket();
    struct sockaddr_in address = bind_anywhere(sock);
    FAIL(bind, sock, ADDRESS(address));
}

CASE(bind_taken_port, EADDRINUSE, "inet_csk_get_port", "sock_common.skc_reuse|sock_common.skc_reuseport|sock_common.skc_rcv_saddr") {
    struct sockaddr_in address = start_listening(tcp_socket());
    FAIL(bind, tcp_socket(), ADDRESS(address));
}

CASE(accept_without_listening, EINVAL, "inet_csk_accept", SOCKET_STATE) { FAIL(accept, tcp_socket()); }

CASE(accept_with_nobody_waiting, EAGAIN, "inet_csk_accept", "request_sock_queue.rskq_accept_head") {
    int sock = MUST(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0));
    start_listening(sock);
    FAIL(accept, sock);
}

CASE(connect_twice, EISCONN, INET_CONNECT, "socket.state") {
    struct sockaddr_in address = start_listening(tcp_socket());
    int sock = tcp_socket();
    MUST(connect(sock, ADDRESS(address)));
    FAIL(connect, sock, ADDRESS(address));
}

CASE(connect_listening_socket, EISCONN, INET_CONNECT, SOCKET_STATE) {
    int sock = tcp_socket();
    struct sockaddr_in address = start_listening(sock);
    FAIL(connect, sock, ADDRESS(address));
}

/* The reset is handled in a soft interrupt, which leaves the error in the socket. */
CASE(connect_refused, ECONNREFUSED, "tcp_reset sock_error " INET_CONNECT, "sock.sk_err|" SOCKET_STATE) {
    struct sockaddr_in address = bind_anywhere(tcp_socket());
    FAIL(connect, tcp_socket(), ADDRESS(address));
}

CASE(connect_to_broadcast, EACCES, "__ip4_datagram_connect", "rtable.rt_flags|sock_common.skc_flags") {
    struct sockaddr_in address = {AF_INET, htons(2000), {htonl(INADDR_LOOPBACK | 0xffffff)}};
    FAIL(connect, udp_socket(), ADDRESS(address));
}

CASE(peer_of_unconnected, ENOTCONN, "inet_getname", "sock_common.skc_dport") {
    FAIL(getpeername, tcp_socket(), buffer, &(socklen_t){16});
}

CASE(shutdown_unconnected, ENOTCONN, "inet_shutdown", SOCKET_STATE) { FAIL(shutdown, tcp_socket(), SHUT_RDWR); }

CASE(send_unconnected_stream, EPIPE, "sk_stream_wait_connect sk_stream_error", SOCKET_STATE) { FAIL(sendto, tcp_socket(), "x", 1); }

CASE(receive_on_listener, ENOTCONN, "tcp_recvmsg_locked", SOCKET_STATE) {
    int sock = tcp_socket();
    start_listening(sock);
    FAIL(recvfrom, sock, buffer, 1);
}

CASE(receive_nothing_from_stream, EAGAIN, "tcp_recvmsg_locked", "arg4") {
    struct sockaddr_in address = start_listening(tcp_socket());
    int sock = tcp_socket();
    MUST(connect(sock, ADDRESS(address)));
    FAIL(recvfrom, sock, buffer, 1, MSG_DONTWAIT);
}

CASE(send_without_destination, EDESTADDRREQ, "udp_sendmsg", SOCKET_STATE) { FAIL(sendto, udp_socket(), "x", 1); }

CASE(send_to_port_zero, EINVAL, "udp_sendmsg", "user") {
    struct sockaddr_in address = loopback_port(0);
    FAIL(sendto, udp_socket(), "x", 1, 0, ADDRESS(address));
}

CASE(send_huge_datagram, EMSGSIZE, "udp_sendmsg", "arg3") {
    struct sockaddr_in address = bind_anywhere(udp_socket());
    FAIL(sendto, udp_socket(), buffer, 70000, 0, ADDRESS(address));
}

CASE(receive_no_datagram, EAGAIN, "__skb_recv_udp", "arg4|sk_buff_head.next|sk_buff_list.next") {
    FAIL(recvfrom, udp_socket(), buffer, 1, MSG_DONTWAIT);
}

/* An earlier call left the error in the socket. */
CASE(receive_pending_refusal, ECONNREFUSED, "sock_error __skb_recv_udp", "sock.sk_err") {
    int closed = udp_socket(), sock = udp_socket();
    struct sockaddr_in address = bind_anywhere(closed);
    MUST(connect(sock, ADDRESS(address)));
    close(closed);
    MUST(send(sock, "x", 1, 0));
    await_error(sock);
    FAIL(recvfrom, sock, buffer, 1);
}

CASE(receive_pending_reset, ECONNRESET, "sock_error tcp_recvmsg_locked", "sock.sk_err") {
    int listener = tcp_socket(), sock = tcp_socket();
    struct sockaddr_in address = start_listening(listener);
    MUST(connect(sock, ADDRESS(address)));
    int peer = MUST(accept(listener, NULL, NULL));
    MUST(setsockopt(peer, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger)));
    close(peer);
    await_error(sock);
    FAIL(recvfrom, sock, buffer, 1);
}

/* Options */

CASE(option_too_short, EINVAL, "sk_setsockopt", "arg5") { FAIL(setsockopt, tcp_socket(), SOL_SOCKET, SO_REUSEADDR, buffer, 1); }

CASE(option_is_read_only, ENOPROTOOPT, "sk_setsockopt", "arg3") { FAIL(setsockopt, tcp_socket(), SOL_SOCKET, SO_TYPE, buffer, 4); }

CASE(mark_unprivileged, EPERM, "sk_setsockopt", NO_CAPABILITY) {
    become_nobody();
    FAIL(setsockopt, tcp_socket(), SOL_SOCKET, SO_MARK, &(int){1}, 4);
}

CASE(too_many_keepalives, EINVAL, "tcp_sock_set_keepcnt do_tcp_setsockopt", "user") {
    FAIL(setsockopt, tcp_socket(), IPPROTO_TCP, TCP_KEEPCNT, &(int){500}, 4);
}

CASE(join_group_twice, EADDRINUSE, "__ip_mc_join_group", "user|ip_mreqn.imr_ifindex|ip_mreqn.imr_multiaddr|in_addr.s_addr") {
    int sock = udp_socket();
    struct ip_mreqn group = {.imr_multiaddr = {htonl(0xef010101)}, .imr_ifindex = if_nametoindex("lo")};
    MUST(setsockopt(sock, IPPROTO_IP, IP_ADD_MEMBERSHIP, &group, sizeof group));
    FAIL(setsockopt, sock, IPPROTO_IP, IP_ADD_MEMBERSHIP, &group, sizeof group);
}

CASE(v6only_after_bind, EINVAL, "do_ipv6_setsockopt", "sock_common.skc_num") {
    int sock = MUST(socket(AF_INET6, SOCK_DGRAM, 0));
    struct sockaddr_in6 any = {AF_INET6};
    MUST(bind(sock, ADDRESS(any)));
    FAIL(setsockopt, sock, IPPROTO_IPV6, IPV6_V6ONLY, &(int){1}, 4);
}

/* Unix sockets */

CASE(unix_with_protocol, EPROTONOSUPPORT, "unix_create", "arg3") { FAIL(socket, AF_UNIX, SOCK_STREAM, IPPROTO_TCP); }

CASE(unix_bind_existing_path, EADDRINUSE, "unix_bind_bsd unix_bind", "dentry.d_flags") {
    make_file(unix_path.sun_path, 0666);
    FAIL(bind, unix_socket(SOCK_STREAM), ADDRESS(unix_path));
}

CASE(unix_listen_unbound, EINVAL, "unix_listen", "unix_sock.addr") { FAIL(listen, unix_socket(SOCK_STREAM), 1); }

CASE(unix_connect_to_file, ECONNREFUSED, "unix_find_bsd unix_find_other", "inode.i_mode") {
    make_file(unix_path.sun_path, 0666);
    FAIL(connect, unix_socket(SOCK_STREAM), ADDRESS(unix_path));
}

CASE(unix_connect_to_other_type, EPROTOTYPE, "unix_find_bsd unix_find_other", "sock.sk_type") {
    MUST(bind(unix_socket(SOCK_DGRAM), ADDRESS(unix_path)));
    FAIL(connect, unix_socket(SOCK_STREAM), ADDRESS(unix_path));
}

CASE(unix_connect_before_listen, ECONNREFUSED, "unix_stream_connect", SOCKET_STATE) {
    MUST(bind(unix_socket(SOCK_STREAM), ADDRESS(unix_path)));
    FAIL(connect, unix_socket(SOCK_STREAM), ADDRESS(unix_path));
}

CASE(unix_backlog_full, EAGAIN, "unix_stream_connect", "sock.sk_max_ack_backlog") {
    int listener = unix_socket(SOCK_STREAM);
    MUST(bind(listener, ADDRESS(unix_path)));
    MUST(listen(listener, 0));
    MUST(connect(unix_socket(SOCK_STREAM), ADDRESS(unix_path)));
    FAIL(connect, unix_socket(SOCK_STREAM | SOCK_NONBLOCK), ADDRESS(unix_path));
}

CASE(unix_send_unconnected, ENOTCONN, "unix_stream_sendmsg", "unix_sock.peer") { FAIL(sendto, unix_socket(SOCK_STREAM), "x", 1); }

CASE(unix_send_after_shutdown, EPIPE, "unix_stream_sendmsg", "sock.sk_shutdown") {
    int sock = unix_pair(SOCK_STREAM).writer;
    MUST(shutdown(sock, SHUT_WR));
    FAIL(sendto, sock, "x", 1);
}

CASE(unix_datagram_past_buffer, EMSGSIZE, "unix_dgram_sendmsg", "sock.sk_sndbuf") {
    int sock = unix_pair(SOCK_DGRAM).writer;
    MUST(setsockopt(sock, SOL_SOCKET, SO_SNDBUF, &(int){PAGE}, sizeof(int)));
    FAIL(sendto, sock, buffer, 8 * PAGE);
}

CASE(send_to_peer_of_another, EPERM, "unix_dgram_sendmsg", "unix_sock.peer") {
    int ends[2];
    struct sockaddr_un address = {AF_UNIX, "socket"};
    MUST(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends));
    MUST(bind(ends[0], (void *)&address, sizeof address));
    FAIL(sendto, MUST(socket(AF_UNIX, SOCK_DGRAM, 0)), buffer, 1, 0, &address, sizeof address);
}

CASE(ping_outside_group_range, EACCES, "ping_init_sock", "ping_group_range.range") { FAIL(socket, AF_INET, SOCK_DGRAM, IPPROTO_ICMP); }

CASE(bind_link_local_without_scope, EINVAL, "__inet6_bind", "sock_common.skc_bound_dev_if") {
    struct sockaddr_in6 address = {AF_INET6, .sin6_addr.s6_addr = {0xfe, 0x80, [15] = 1}};
    FAIL(bind, MUST(socket(AF_INET6, SOCK_DGRAM, 0)), &address, sizeof address);
}

CASE(bind_foreign_address, EADDRNOTAVAIL, "__inet_bind", "netns_ipv4.sysctl_ip_nonlocal_bind|inet_sock.inet_flags") {
    struct sockaddr_in address = {AF_INET, 0, {htonl(0xc0000201)}};
    FAIL(bind, udp_socket(), &address, sizeof address);
}

CASE(fast_open_turned_off, EOPNOTSUPP, "tcp_sendmsg_fastopen", "netns_ipv4.sysctl_tcp_fastopen") {
    MUST(unshare(CLONE_NEWNET));
    write_text("/proc/sys/net/ipv4/tcp_fastopen", "0");
    struct sockaddr_in address = loopback_port(9);
    FAIL(sendto, tcp_socket(), buffer, 1, MSG_FASTOPEN, &address, sizeof address);
}

CASE(detach_locked_filter, EPERM, "sk_detach_filter", "sock_common.skc_flags") {
    int sock = udp_socket();
    MUST(setsockopt(sock, SOL_SOCKET, SO_LOCK_FILTER, &(int){1}, sizeof(int)));
    FAIL(setsockopt, sock, SOL_SOCKET, SO_DETACH_FILTER, &(int){0}, sizeof(int));
}

CASE(claim_credentials_of_others, EPERM, "scm_check_creds __scm_send", NO_CAPABILITY) {
    int ends[2];
    struct { struct cmsghdr header; struct ucred claimed; } control = {{CMSG_LEN(sizeof(struct ucred)), SOL_SOCKET, SCM_CREDENTIALS}, {getpid(), 0, 0}};
    struct msghdr message = {.msg_iov = &(struct iovec){buffer, 1}, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    MUST(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends));
    become_nobody();
    FAIL(sendmsg, ends[0], &message);
}

CASE(connect_without_route, ENETUNREACH, "fib_lookup ip_route_output_key_hash_rcu", "netns_ipv4.fib_default|netns_ipv4.fib_main") {
    struct sockaddr_in to = {AF_INET, htons(9), {htonl(0xc0000201)}};
    FAIL(connect, udp_socket(), &to, sizeof to);
}

CASE(too_many_descriptors_in_message, EINVAL, "scm_fp_copy __scm_send", "user") {
    int ends[2];
    MUST(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends));
    *(struct cmsghdr *)buffer = (struct cmsghdr){CMSG_LEN(300 * 4), SOL_SOCKET, SCM_RIGHTS};
    FAIL(sendmsg, ends[0], &(struct msghdr){.msg_control = buffer, .msg_controllen = CMSG_LEN(300 * 4)});
}

CASE(unknown_congestion_control, ENOENT, "tcp_set_congestion_control", "user|tcp_congestion_ops.name|tcp_congestion_ops.list|global:tcp_cong_list") {
    FAIL(setsockopt, tcp_socket(), IPPROTO_TCP, TCP_CONGESTION, "absent", 6);
}

CASE(unix_bind_taken_name, EADDRINUSE, "unix_bind_abstract unix_bind", "user|unix_address.name|unix_address.len|sockaddr_un.sun_path") {
    struct sockaddr_un address = {AF_UNIX, "\0taken"};
    MUST(bind(unix_socket(SOCK_STREAM), (struct sockaddr *)&address, 8));
    FAIL(bind, unix_socket(SOCK_STREAM), &address, 8);
}

CASE(bind_to_absent_device, ENODEV, "sock_setbindtodevice sk_setsockopt", "user|net.dev_name_head|netdev_name_node.name") {
    FAIL(setsockopt, udp_socket(), SOL_SOCKET, SO_BINDTODEVICE, "absent0", 7);
}

CASE(multicast_interface_on_ipv6_stream, ENOPROTOOPT, "do_ipv6_setsockopt", "sock.sk_type") {
    FAIL(setsockopt, MUST(socket(AF_INET6, SOCK_STREAM, 0)), IPPROTO_IPV6, IPV6_MULTICAST_IF, &(int){1}, sizeof(int));
}

CASE(send_on_full_stream, EAGAIN, "sk_stream_wait_memory", "sock.sk_wmem_queued|sock.sk_sndbuf arg4") {
    int listener = tcp_socket(), sock = tcp_socket();
    struct sockaddr_in address = start_listening(listener);
    MUST(connect(sock, ADDRESS(address)));
    while (send(sock, buffer, sizeof buffer, MSG_DONTWAIT) > 0) continue;
    /* Late acknowledgements must not make room again. */
    MUST(setsockopt(sock, SOL_SOCKET, SO_SNDBUF, &(int){PAGE}, sizeof(int)));
    while (send(sock, buffer, sizeof buffer, MSG_DONTWAIT) > 0) continue;
    FAIL(sendto, sock, buffer, sizeof buffer, MSG_DONTWAIT, 0, 0);
}
