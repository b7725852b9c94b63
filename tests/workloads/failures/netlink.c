/* Routing requests. The call that sends one succeeds, and the error comes back in an acknowledgement. */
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
