/* Prints what libibverbs has learnt by netlink, and checks that the socket behaves like one. */
#include <assert.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <linux/netlink.h>
#include <poll.h>
#include <rdma/rdma_netlink.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

/* What recvfrom becomes under _FORTIFY_SOURCE. */
ssize_t __recvfrom_chk(int fd, void *data, size_t size, size_t capacity, int flags, __SOCKADDR_ARG from, socklen_t *length);

static void use_socket(void)
{
	int first = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK, NETLINK_RDMA), fd = dup(first);
	close(first);
	struct sockaddr_nl self = {.nl_family = AF_NETLINK}, kernel = self, from;
	socklen_t length = sizeof(self);
	assert(bind(fd, (struct sockaddr *)&self, length) == 0 && connect(fd, (struct sockaddr *)&kernel, length) == 0);
	assert(getsockname(fd, (struct sockaddr *)&self, &length) == 0 && self.nl_family == AF_NETLINK && self.nl_pid);

	struct nlmsghdr answer[64], request = {
		.nlmsg_len = sizeof(request), .nlmsg_flags = NLM_F_REQUEST, .nlmsg_seq = 9,
		.nlmsg_type = RDMA_NL_GET_TYPE(RDMA_NL_NLDEV, RDMA_NLDEV_CMD_SYS_GET),
	};
	assert(read(fd, answer, sizeof(answer)) == -1 && errno == EAGAIN);
	assert(write(fd, &request, sizeof(request)) == sizeof(request));
	assert(poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, -1) == 1);
	ssize_t size = recv(fd, NULL, 0, MSG_PEEK | MSG_TRUNC);
	assert(__recvfrom_chk(fd, answer, size, sizeof(answer), MSG_PEEK, (struct sockaddr *)&from, &length) == size);
	assert(length == sizeof(from) && from.nl_family == AF_NETLINK);
	assert(recvfrom(fd, answer, sizeof(answer), 0, (struct sockaddr *)&from, &length) == size);
	assert(length == sizeof(from) && from.nl_family == AF_NETLINK && from.nl_pid == 0);
	assert(answer->nlmsg_len == size && answer->nlmsg_seq == 9 && answer->nlmsg_pid == self.nl_pid);
}

int main(void)
{
	for (struct ibv_device **d = ibv_get_device_list(NULL); d && *d; d++)
		printf("%s %d\n", ibv_get_device_name(*d), ibv_get_device_index(*d));
	if (ibv_is_fork_initialized() == IBV_FORK_UNNEEDED) {
		use_socket();
		puts("fork support is unneeded");
	}
}
