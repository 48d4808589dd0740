// Sockets: local ones, and TCP and UDP over loopback.
#include "calls.h"
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <linux/filter.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <sys/un.h>

static struct sockaddr_storage address, peer;
static socklen_t address_size = sizeof address, peer_size = sizeof peer;
#define ADDRESS ((struct sockaddr *)&address)
#define PEER ((struct sockaddr *)&peer)

static char first[2], second[32];
static _Alignas(struct cmsghdr) char control[256];
static struct iovec pieces[] = {{first, sizeof first}, {second, sizeof second}};
static struct msghdr message = {&peer, sizeof peer, pieces, 2, control, sizeof control};
static int on = 1, value;
static socklen_t value_size = sizeof value;

static void pair(int type) { OK(socketpair(AF_UNIX, type, 0, ends)); }

static int bound(int type, const void *to, socklen_t size) {
	int fd = NEED(socket(((const struct sockaddr *)to)->sa_family, type, 0));
	NEED(bind(fd, to, size));
	OK(getsockname(fd, ADDRESS, &address_size));
	return fd;
}

static int loopback(int type) {
	struct sockaddr_in any_port = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
	return bound(type, &any_port, sizeof any_port);
}

static int dial(int type) {
	int fd = OK(socket(address.ss_family, type, 0));
	NEED(connect(fd, ADDRESS, address_size));
	return fd;
}

static void connect_ends(int listener) {
	OK(listen(listener, 1));
	ends[1] = dial(SOCK_STREAM);
	ends[0] = OK(accept(listener, PEER, &peer_size));
}

static void tcp(void) { connect_ends(loopback(SOCK_STREAM)); }

static void udp(void) {
	ends[0] = loopback(SOCK_DGRAM);
	ends[1] = dial(SOCK_DGRAM);
}

static void await(int fd, short events) { EQ(poll(&(struct pollfd){fd, events}, 1, -1), 1); }

static void send_descriptor(int fd) {
	_Alignas(struct cmsghdr) char rights[CMSG_SPACE(sizeof fd)] = {0};
	struct msghdr m = {0, 0, &(struct iovec){"x", 1}, 1, rights, sizeof rights};
	*CMSG_FIRSTHDR(&m) = (struct cmsghdr){CMSG_LEN(sizeof fd), SOL_SOCKET, SCM_RIGHTS};
	memcpy(CMSG_DATA(CMSG_FIRSTHDR(&m)), &fd, sizeof fd);
	EQ(sendmsg(ends[1], &m, 0), 1);
}

static void *control_data(int type) {
	CHECK(CMSG_FIRSTHDR(&message));
	EQ(CMSG_FIRSTHDR(&message)->cmsg_type, type);
	return CMSG_DATA(CMSG_FIRSTHDR(&message));
}

static struct mmsghdr batch[3];

static void prepare_batch(void) {
	static struct iovec each[3];
	for (int i = 0; i < 3; i++) {
		each[i] = (struct iovec){buf + 8 * i, 8};
		batch[i].msg_hdr = (struct msghdr){.msg_iov = &each[i], .msg_iovlen = 1};
	}
}

CASE(stream_pair) {
	pair(SOCK_STREAM);
	EQ(send(ends[1], "hello", 5, 0), 5);
	TAKE(ends[0], "hello");
}
CASE(packets_keep_their_bounds) {
	pair(SOCK_SEQPACKET);
	put(ends[1], "one");
	put(ends[1], "two");
	TAKE(ends[0], "one");
}
CASE(socketpair_writes_though_it_fails) { FAILS(socketpair(AF_INET, SOCK_STREAM, 0, ends), EOPNOTSUPP); }
CASE(shutdown) {
	pair(SOCK_STREAM);
	OK(shutdown(ends[1], SHUT_WR));
	EQ(recv(ends[0], buf, 1, 0), 0);
	FAILS(send(ends[1], "x", 1, MSG_NOSIGNAL), EPIPE);
}
CASE(recv_peek) {
	pair(SOCK_STREAM);
	put(ends[1], "abc");
	EQ(recv(ends[0], second, 9, MSG_PEEK), 3);
	SAME(second, "abc");
	TAKE(ends[0], "abc");
}
CASE(recv_without_waiting) {
	pair(SOCK_DGRAM);
	FAILS(recv(ends[0], buf, 1, MSG_DONTWAIT), EAGAIN);
}
CASE(recv_waits_for_all) {
	pair(SOCK_STREAM);
	put(ends[1], "abc");
	pid_t child = ONCE_ASLEEP(put(ends[1], "def"));
	EQ(recv(ends[0], buf, 6, MSG_WAITALL), 6);
	SAME(buf, "abcdef");
	EXITS(child, 0);
}
CASE(recv_times_out) {
	pair(SOCK_STREAM);
	OK(setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){0, 1000}, sizeof(struct timeval)));
	FAILS(recv(ends[0], buf, 1, 0), EAGAIN);
}
CASE(recv_is_interrupted) {
	pair(SOCK_STREAM);
	INTERRUPTED(recvmsg(ends[0], &message, 0));
}
CASE(recv_counts_what_it_cut) {
	pair(SOCK_DGRAM);
	put(ends[1], "0123456789");
	EQ(recv(ends[0], buf, 4, MSG_TRUNC), 10);
	SAME(buf, "0123\0");
}
CASE(recv_discards_from_tcp) {
	tcp();
	put(ends[1], "abcdef");
	strcpy(buf, "kept");
	EQ(recv(ends[0], buf, 4, MSG_TRUNC), 4);
	SAME(buf, "kept");
	TAKE(ends[0], "ef");
}
CASE(recv_urgent) {
	tcp();
	EQ(send(ends[1], "!", 1, MSG_OOB), 1);
	await(ends[0], POLLPRI);
	OK(ioctl(ends[0], SIOCATMARK, &value));
	EQ(value, 1);
	EQ(recv(ends[0], buf, 1, MSG_OOB), 1);
	SAME(buf, "!");
}
CASE(recvfrom) {
	udp();
	EQ(sendto(ends[1], "abc", 3, 0, ADDRESS, address_size), 3);
	EQ(recvfrom(ends[0], buf, 9, 0, PEER, &peer_size), 3);
	EQ(peer_size, sizeof(struct sockaddr_in));
}
CASE(recvfrom_cuts_the_address) {
	udp();
	put(ends[1], "abc");
	peer_size = 2;
	EQ(recvfrom(ends[0], buf, 9, 0, PEER, &peer_size), 3);
	EQ(peer_size, sizeof(struct sockaddr_in));
	EQ(((struct sockaddr_in *)&peer)->sin_port, 0);
}
CASE(recvfrom_fails_after_the_data) {
	udp();
	put(ends[1], "abc");
	peer_size = -1;
	FAILS(recvfrom(ends[0], buf, 9, 0, PEER, &peer_size), EINVAL);
	EQ(buf[2], 'c');
}
CASE(recvmsg_scatters) {
	udp();
	put(ends[1], "hello");
	EQ(recvmsg(ends[0], &message, 0), 5);
	SAME(second, "llo");
	EQ(message.msg_namelen, sizeof(struct sockaddr_in));
	EQ(message.msg_controllen, 0);
}
CASE(recvmsg_flags_a_cut) {
	pair(SOCK_DGRAM);
	put(ends[1], "hello");
	message.msg_iovlen = 1;
	EQ(recvmsg(ends[0], &message, 0), 2);
	EQ(message.msg_flags, MSG_TRUNC);
}
CASE(recvmsg_descriptor) {
	pair(SOCK_STREAM);
	send_descriptor(file_with("abc"));
	EQ(recvmsg(ends[0], &message, MSG_CMSG_CLOEXEC), 1);
	TAKE(*(int *)control_data(SCM_RIGHTS), "abc");
}
CASE(recvmsg_descriptor_from_a_child) {
	pair(SOCK_STREAM);
	pid_t child = ONCE_ASLEEP(send_descriptor(file_with("abc")));
	EQ(recvmsg(ends[0], &message, 0), 1);
	SAME(map(1, PROT_READ, MAP_SHARED, *(int *)control_data(SCM_RIGHTS)), "abc");
	EXITS(child, 0);
}
CASE(recvmsg_cuts_control) {
	pair(SOCK_STREAM);
	send_descriptor(ends[1]);
	message.msg_controllen = 4;
	EQ(recvmsg(ends[0], &message, 0), 1);
	EQ(message.msg_flags, MSG_CTRUNC);
}
CASE(recvmsg_credentials) {
	pair(SOCK_DGRAM);
	OK(setsockopt(ends[0], SOL_SOCKET, SO_PASSCRED, &on, sizeof on));
	put(ends[1], "x");
	EQ(recvmsg(ends[0], &message, 0), 1);
	EQ(((struct ucred *)control_data(SCM_CREDENTIALS))->pid, getpid());
}
CASE(recvmsg_timestamp) {
	udp();
	OK(setsockopt(ends[0], SOL_SOCKET, SO_TIMESTAMP, &on, sizeof on));
	put(ends[1], "x");
	EQ(recvmsg(ends[0], &message, 0), 1);
	CHECK(((struct timeval *)control_data(SCM_TIMESTAMP))->tv_sec > 0);
}
CASE(recvmsg_error_queue) {
	udp();
	OK(connect(ends[0], ADDRESS, address_size)); // it keeps the port, but now hears only itself
	OK(setsockopt(ends[1], SOL_IP, IP_RECVERR, &on, sizeof on));
	put(ends[1], "lost");
	await(ends[1], 0);
	EQ(recvmsg(ends[1], &message, MSG_ERRQUEUE), 4);
	EQ(*(int *)control_data(IP_RECVERR), ECONNREFUSED);
}
CASE(recvmmsg) {
	static struct timespec timeout = {100};
	pair(SOCK_DGRAM);
	prepare_batch();
	put(ends[1], "one");
	put(ends[1], "three");
	EQ(recvmmsg(ends[0], batch, 3, MSG_WAITFORONE, &timeout), 2);
	EQ(batch[1].msg_len, 5);
	SAME(buf + 8, "three");
	CHECK(timeout.tv_sec < 100);
}
CASE(sendmmsg) {
	pair(SOCK_DGRAM);
	prepare_batch();
	EQ(sendmmsg(ends[1], batch, 3, 0), 3);
	EQ(batch[2].msg_len, 8);
}
CASE(send_waits_for_room) {
	pair(SOCK_STREAM);
	char *p = private_pages(256);
	pid_t child = CHILD(EQ(recv(ends[0], p, 256 * PAGE, MSG_WAITALL), 256 * PAGE));
	EQ(send(ends[1], p, 256 * PAGE, 0), 256 * PAGE);
	EXITS(child, 0);
}
CASE(named_socket) {
	connect_ends(bound(SOCK_STREAM, &(struct sockaddr_un){AF_UNIX, "socket"}, sizeof(struct sockaddr_un)));
	peer_size = sizeof peer;
	OK(getpeername(ends[1], PEER, &peer_size));
	SAME(((struct sockaddr_un *)&peer)->sun_path, "socket");
}
CASE(abstract_socket) {
	connect_ends(bound(SOCK_STREAM, &(struct sockaddr_un){AF_UNIX}, sizeof(sa_family_t)));
	EQ(address_size, 8);
}
CASE(connect_is_refused) {
	loopback(SOCK_STREAM);
	FAILS(connect(OK(socket(AF_INET, SOCK_STREAM, 0)), ADDRESS, address_size), ECONNREFUSED);
}
CASE(connect_without_waiting) {
	int listener = loopback(SOCK_STREAM);
	OK(listen(listener, 1));
	int fd = OK(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0));
	CHECK(connect(fd, ADDRESS, address_size) == 0 || errno == EINPROGRESS);
	await(fd, POLLOUT);
	value = -1;
	OK(getsockopt(fd, SOL_SOCKET, SO_ERROR, &value, &value_size));
	EQ(value, 0);
}
CASE(accept_waits) {
	int listener = loopback(SOCK_STREAM);
	OK(listen(listener, 1));
	pid_t child = ONCE_ASLEEP(put(dial(SOCK_STREAM), "hi"));
	TAKE(OK(accept4(listener, PEER, &peer_size, SOCK_CLOEXEC)), "hi");
	EQ(peer.ss_family, AF_INET);
	EXITS(child, 0);
}
CASE(accept_is_interrupted) {
	int listener = loopback(SOCK_STREAM);
	OK(listen(listener, 1));
	INTERRUPTED(accept(listener, 0, 0));
}
CASE(tcp_over_ipv6) {
	struct sockaddr_in6 any_port = {.sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT};
	connect_ends(bound(SOCK_STREAM, &any_port, sizeof any_port));
	EQ(peer_size, sizeof any_port);
}
CASE(tcp_reset) {
	tcp();
	OK(setsockopt(ends[1], SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger)));
	OK(close(ends[1]));
	FAILS(read(ends[0], buf, 1), ECONNRESET);
}
CASE(getsockopt_shortens_the_length) {
	pair(SOCK_DGRAM);
	value_size = 100;
	OK(getsockopt(ends[0], SOL_SOCKET, SO_TYPE, buf, &value_size));
	EQ(value_size, sizeof(int));
	EQ(buf[0], SOCK_DGRAM);
}
CASE(getsockopt_peer) {
	static struct ucred who;
	pair(SOCK_STREAM);
	value_size = sizeof who;
	OK(getsockopt(ends[0], SOL_SOCKET, SO_PEERCRED, &who, &value_size));
	EQ(who.pid, getpid());
}
CASE(getsockopt_tcp_info) {
	static struct tcp_info info;
	tcp();
	value_size = sizeof info;
	OK(getsockopt(ends[0], SOL_TCP, TCP_INFO, &info, &value_size));
	EQ(info.tcpi_state, TCP_ESTABLISHED);
}
CASE(getsockopt_counts_instructions) {
	static struct sock_filter code[] = {BPF_STMT(BPF_LD | BPF_IMM, 7), BPF_STMT(BPF_RET | BPF_K, 99)}, back[2];
	udp();
	NEED(setsockopt(ends[0], SOL_SOCKET, SO_ATTACH_FILTER, &(struct sock_fprog){2, code}, sizeof(struct sock_fprog)));
	value_size = 2;
	OK(getsockopt(ends[0], SOL_SOCKET, SO_GET_FILTER, back, &value_size));
	EQ(back[1].k, 99);
}
CASE(ioctl_queues) {
	pair(SOCK_STREAM);
	put(ends[1], "abc");
	OK(ioctl(ends[0], SIOCINQ, &value));
	EQ(value, 3);
	OK(ioctl(ends[0], SIOCOUTQ, &value));
	EQ(value, 0);
}
CASE(ioctl_interface) {
	static struct ifreq flags = {.ifr_name = "lo"}, number = {.ifr_name = "lo"}, name;
	int fd = loopback(SOCK_DGRAM);
	OK(ioctl(fd, SIOCGIFFLAGS, &flags));
	CHECK(flags.ifr_flags & IFF_LOOPBACK);
	OK(ioctl(fd, SIOCGIFINDEX, &number));
	name.ifr_ifindex = number.ifr_ifindex;
	OK(ioctl(fd, SIOCGIFNAME, &name));
	SAME(name.ifr_name, "lo");
}
CASE(ioctl_list_of_interfaces) {
	static struct ifconf list = {sizeof buf, {buf}};
	OK(ioctl(loopback(SOCK_DGRAM), SIOCGIFCONF, &list));
	CHECK(list.ifc_len > 0 && buf[0]);
}
CASE(ioctl_with_a_hidden_pointer) {
	static uint32_t link[2] = {0xa, 7}; // ETHTOOL_GLINK
	static struct ifreq request = {.ifr_name = "lo", .ifr_data = (char *)link};
	NEED(ioctl(loopback(SOCK_DGRAM), SIOCETHTOOL, &request));
	CHECK(link[1] <= 1);
}
CASE(netlink_lists_interfaces) {
	static struct ifaddrs *list;
	NEED(getifaddrs(&list));
	CHECK(list->ifa_name[0]);
}
