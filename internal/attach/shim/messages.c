/* Requests and replies on the daemon's socket. */
#include "shim.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>

/* How long one wait for a reply lasts, and so how long signals stay blocked while the daemon is stopped. */
enum { REPLY_TIMEOUT_US = 200 * 1000 };

union rights {
	struct cmsghdr header;
	struct {
		char before[CMSG_LEN(0)];
		int fds[2];
	};
};

/* Names a path that is too long for sockaddr_un through a descriptor of the socket's file. */
int connect_to(int socket, const char *path)
{
	struct sockaddr_un addr = {.sun_family = AF_UNIX};
	int file = -1, error;
	if (!join(addr.sun_path, sizeof(addr.sun_path), path, NULL)) {
		file = raw_open(path, O_PATH);
		if (file < 0)
			return errno;
		fd_path(file, addr.sun_path);
	}
	do
		error = syscall(SYS_connect, socket, &addr, sizeof(addr)) ? errno : 0;
	while (error == EINTR);
	if (file >= 0)
		raw_close(file);
	const struct timeval timeout = {.tv_usec = REPLY_TIMEOUT_US};
	syscall(SYS_setsockopt, socket, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
	return error;
}

int send_message(int socket, const struct message *m)
{
	struct request request = m->request;
	request.op |= m->stack_length << STACK_SHIFT;
	struct iovec parts[] = {{&request, sizeof(request)}, {(void *)m->payload, m->length},
				{(void *)m->stack, m->stack_length}};
	struct msghdr header = {.msg_iov = parts, .msg_iovlen = m->stack_length ? 3 : m->length ? 2 : 1};
	union rights rights = {.fds = {0}};
	if (m->fd_count) {
		size_t size = m->fd_count * sizeof(int);
		rights.header.cmsg_len = CMSG_LEN(size);
		rights.header.cmsg_level = SOL_SOCKET;
		rights.header.cmsg_type = SCM_RIGHTS;
		rights.fds[0] = m->fds[0];
		rights.fds[1] = m->fds[1];
		header.msg_control = &rights;
		header.msg_controllen = CMSG_SPACE(size);
	}
	while (syscall(SYS_sendmsg, socket, &header, MSG_NOSIGNAL) < 0)
		if (errno != EINTR)
			return errno == EPIPE || errno == ENOTCONN ? ECONNRESET : errno;
	return 0;
}

void close_passed_fds(struct answer *a)
{
	while (a->fd_count)
		raw_close(a->fds[--a->fd_count]);
}

/* Leaves the reply's text, terminated, after its data. */
int receive_answer(int socket, struct answer *a)
{
	struct iovec parts[] = {{&a->reply, sizeof(a->reply)}, {a->body, sizeof(a->body) - 1}};
	union rights rights = {.fds = {0}};
	struct msghdr header = {
		.msg_iov = parts, .msg_iovlen = 2, .msg_control = &rights, .msg_controllen = sizeof(rights),
	};
	a->fd_count = 0;
	long size = syscall(SYS_recvmsg, socket, &header, MSG_CMSG_CLOEXEC);
	if (size < 0)
		return errno == EAGAIN || errno == EINTR ? EAGAIN : ECONNRESET;
	if (header.msg_controllen >= CMSG_LEN(sizeof(int)) && rights.header.cmsg_type == SCM_RIGHTS) {
		a->fd_count = (rights.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
		a->fds[0] = rights.fds[0];
		a->fds[1] = rights.fds[1];
	}
	int error = header.msg_flags & MSG_CTRUNC ? EMFILE : 0;
	if ((size_t)size < sizeof(a->reply) || size - sizeof(a->reply) < a->reply.length)
		error = ECONNRESET;
	else
		a->body[size - sizeof(a->reply)] = '\0';
	if (error || a->reply.error)
		close_passed_fds(a);
	return error;
}
