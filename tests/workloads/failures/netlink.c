/* Routing requests. The call that sends one succeeds, and the error comes back in an acknowledgement. */
#include <linux/fib_rules.h>
#include <linux/pkt_sched.h>
#include <linux/rtnetlink.h>

#define LOOPBACK_INDEX 1

struct request {
    struct nlmsghdr header;
    char body[64];
};

static struct request new_request(int type, int flags, const void *body, size_t size) {
    struct request request = {{NLMSG_LENGTH(size), type, NLM_F_REQUEST | NLM_F_ACK | flags}};
    memcpy(request.body, body, size);
    return request;
}

static struct request link_request(int type, int flags, int index) {
    return new_request(type, flags, &(struct ifinfomsg){.ifi_index = index}, sizeof(struct ifinfomsg));
}

static struct request address_request(int type, int flags, int prefix) {
    struct ifaddrmsg address = {.ifa_family = AF_INET, .ifa_prefixlen = prefix, .ifa_index = LOOPBACK_INDEX};
    return new_request(type, flags, &address, sizeof address);
}

static struct request with_attribute(struct request request, int type, uint32_t value) {
    struct rtattr *attribute = (void *)((char *)&request + request.header.nlmsg_len);
    *attribute = (struct rtattr){RTA_LENGTH(sizeof value), type};
    memcpy(RTA_DATA(attribute), &value, sizeof value);
    request.header.nlmsg_len += attribute->rta_len;
    return request;
}

static void fail_request(struct request request) {
    int sock = MUST(socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE));
    FAIL(sendto, sock, &request, request.header.nlmsg_len);
    MUST(recv(sock, buffer, PAGE, MSG_DONTWAIT));
    outcome->error = -((struct nlmsgerr *)NLMSG_DATA(buffer))->error;
}

CASE(netlink_unknown_request, EOPNOTSUPP, "rtnetlink_rcv_msg", "user") { fail_request(link_request(5000, 0, 0)); }

CASE(netlink_change_unprivileged, EPERM, "rtnetlink_rcv_msg", NO_CAPABILITY) {
    become_nobody();
    fail_request(link_request(RTM_NEWLINK, 0, LOOPBACK_INDEX));
}

CASE(netlink_negative_index, EINVAL, "__rtnl_newlink rtnl_newlink", "user") { fail_request(link_request(RTM_NEWLINK, 0, -3)); }

CASE(netlink_create_existing_link, EEXIST, "rtnl_changelink __rtnl_newlink rtnl_newlink", "user") {
    fail_request(link_request(RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL, LOOPBACK_INDEX));
}

CASE(netlink_delete_loopback, EOPNOTSUPP, "rtnl_delete_link rtnl_dellink", "net_device.rtnl_link_ops") {
    fail_request(link_request(RTM_DELLINK, 0, LOOPBACK_INDEX));
}

CASE(netlink_negative_mtu, EINVAL, "dev_validate_mtu netif_set_mtu_ext", "user") {
    fail_request(with_attribute(link_request(RTM_NEWLINK, 0, LOOPBACK_INDEX), IFLA_MTU, -1));
}

CASE(netlink_prefix_too_long, EINVAL, "inet_validate_rtm inet_rtm_newaddr", "user") {
    fail_request(with_attribute(address_request(RTM_NEWADDR, NLM_F_CREATE, 40), IFA_LOCAL, htonl(INADDR_LOOPBACK)));
}

CASE(netlink_address_exists, EEXIST, "inet_rtm_newaddr", "user") {
    fail_request(with_attribute(address_request(RTM_NEWADDR, NLM_F_EXCL, 8), IFA_LOCAL, htonl(INADDR_LOOPBACK)));
}

CASE(netlink_address_absent, EADDRNOTAVAIL, "inet_rtm_deladdr", "in_ifaddr.ifa_local|in_ifaddr.ifa_next") {
    fail_request(with_attribute(address_request(RTM_DELADDR, 0, 8), IFA_LOCAL, htonl(INADDR_LOOPBACK + 1)));
}

CASE(netlink_unknown_route_type, EINVAL, "rtm_to_fib_config", "user") {
    struct rtmsg route = {.rtm_family = AF_INET, .rtm_type = 99};
    fail_request(new_request(RTM_NEWROUTE, NLM_F_CREATE, &route, sizeof route));
}

static struct request with_text(struct request request, int type, const char *text) {
    struct rtattr *attribute = (void *)((char *)&request + request.header.nlmsg_len);
    *attribute = (struct rtattr){RTA_LENGTH(strlen(text) + 1), type};
    strcpy(RTA_DATA(attribute), text);
    request.header.nlmsg_len += RTA_ALIGN(attribute->rta_len);
    return request;
}

CASE(route_through_down_device, ENETDOWN, "fib_check_nh_nongw fib_check_nh", "net_device.flags") {
    MUST(unshare(CLONE_NEWNET));
    struct rtmsg route = {AF_INET, .rtm_table = RT_TABLE_MAIN, .rtm_scope = RT_SCOPE_LINK, .rtm_type = RTN_UNICAST};
    fail_request(with_attribute(new_request(RTM_NEWROUTE, NLM_F_CREATE, &route, sizeof route), RTA_OIF, LOOPBACK_INDEX));
}

CASE(route_with_host_bits, EINVAL, "rtm_to_fib_config", "user") {
    struct rtmsg route = {AF_INET, 8, .rtm_type = RTN_UNICAST};
    fail_request(with_attribute(new_request(RTM_NEWROUTE, NLM_F_CREATE, &route, sizeof route), RTA_DST, htonl(0x0a000001)));
}

CASE(rule_jumps_backward, EINVAL, "fib_nl2rule_locked fib_nl2rule", "user") {
    struct fib_rule_hdr rule = {AF_INET, .action = FR_ACT_GOTO};
    struct request request = new_request(RTM_NEWRULE, NLM_F_CREATE, &rule, sizeof rule);
    fail_request(with_attribute(with_attribute(request, FRA_PRIORITY, 50), FRA_GOTO, 20));
}

CASE(attribute_too_short, ERANGE, "validate_nla __nla_validate_parse", "user") {
    fail_request(with_text(link_request(RTM_NEWLINK, 0, LOOPBACK_INDEX), IFLA_MTU, "x"));
}

CASE(move_loopback_away, EINVAL, "__dev_change_net_namespace", "net_device.netns_immutable") {
    int first = MUST(open("/proc/self/ns/net", O_RDONLY));
    MUST(unshare(CLONE_NEWNET));
    fail_request(with_attribute(link_request(RTM_NEWLINK, 0, LOOPBACK_INDEX), IFLA_NET_NS_FD, first));
}

CASE(delete_default_queue, ENOENT, "__tc_get_qdisc tc_get_qdisc", "Qdisc.handle") {
    struct tcmsg queue = {.tcm_ifindex = LOOPBACK_INDEX, .tcm_parent = TC_H_ROOT};
    fail_request(new_request(RTM_DELQDISC, 0, &queue, sizeof queue));
}

static int netlink_port(int protocol, uint32_t port) {
    int sock = MUST(socket(AF_NETLINK, SOCK_RAW, protocol));
    MUST(bind(sock, (struct sockaddr *)&(struct sockaddr_nl){AF_NETLINK, .nl_pid = port}, sizeof(struct sockaddr_nl)));
    return sock;
}

CASE(netlink_port_taken, EADDRINUSE, "netlink_insert", "netlink_sock.portid") {
    netlink_port(NETLINK_ROUTE, 77777);
    struct sockaddr_nl address = {AF_NETLINK, .nl_pid = 77777};
    FAIL(bind, MUST(socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE)), &address, sizeof address);
}

CASE(netlink_port_absent, ECONNREFUSED, "netlink_getsockbyportid netlink_unicast", "user|netlink_sock.portid|bucket_table.buckets") {
    struct sockaddr_nl address = {AF_NETLINK, .nl_pid = 88888};
    FAIL(sendto, netlink_port(NETLINK_ROUTE, 0), buffer, 16, 0, &address, sizeof address);
}
