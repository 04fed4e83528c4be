/*
 * A NETLINK_RDMA socket is a connection of its own to the daemon, which carries netlink's messages as they are.
 * So sending, reading, polling, dup and fork need no hook. Only addresses and options are made up here,
 * and only after the real call has failed or has given a Unix socket's address.
 */
#include "shim.h"

#include <fcntl.h>
#include <linux/netlink.h>
#include <sys/socket.h>
#include <sys/time.h>

/* This thread is asking libibverbs what it would answer without netlink. */
static __thread bool withheld;

int without_netlink(int (*ask)(void))
{
	withheld = true;
	int answer = ask();
	withheld = false;
	return answer;
}

static bool is_netlink(int fd)
{
	int saved = errno;
	struct stat st;
	bool ours = attached() && syscall(SYS_fcntl, fd, F_GETSIG) == MARKER_SIGNAL && raw_fstat(fd, &st) == 0 &&
		    S_ISSOCK(st.st_mode);
	errno = saved;
	return ours;
}

/* The socket's address, which the daemon puts in its answers. */
static uint32_t port_id(int fd)
{
	struct stat st;
	return raw_fstat(fd, &st) == 0 ? st.st_ino : 0;
}

/* Kept out of line for the sake of its stack. Returns an errno. */
__attribute__((noinline)) static int greet(int fd)
{
	const char *tree = settings()->sysfs, *slash = strrchr(tree, '/');
	char payload[NAME_MAX + sizeof(settings()->token) + 1];
	join(payload, sizeof(payload), slash ? slash + 1 : tree, "/", settings()->token, NULL);
	struct message m = {.request = {.op = OP_NETLINK, .arg = PROTO_VERSION, .file = port_id(fd)},
			    .payload = payload, .length = strlen(payload)};
	int error = connect_to(fd, settings()->socket);
	if (!error)
		error = send_message(fd, &m);
	if (error)
		return error;
	struct answer a;
	do
		error = receive_answer(fd, &a);
	while (error == EAGAIN);
	close_passed_fds(&a);
	return error ? error : (int)a.reply.error;
}

/* If this fails, libibverbs reads sysfs instead. It must never get the machine's own socket, with other devices. */
static int open_netlink(int type)
{
	int saved = errno;
	int fd = syscall(SYS_socket, AF_UNIX, SOCK_SEQPACKET | (type & SOCK_CLOEXEC), 0);
	if (fd < 0)
		return -1;
	int error = greet(fd);
	if (!error && syscall(SYS_fcntl, fd, F_SETSIG, (long)MARKER_SIGNAL) != 0)
		error = errno;
	if (error) {
		raw_close(fd);
		return fail(error);
	}
	const struct timeval for_ever = {0};
	syscall(SYS_setsockopt, fd, SOL_SOCKET, SO_RCVTIMEO, &for_ever, sizeof(for_ever));
	if (type & SOCK_NONBLOCK)
		syscall(SYS_fcntl, fd, F_SETFL, (long)O_NONBLOCK);
	errno = saved;
	return fd;
}

EXPORT int socket(int domain, int type, int protocol)
{
	if (domain != AF_NETLINK || protocol != NETLINK_RDMA || !attached())
		return NEXT(socket)(domain, type, protocol);
	int kind = type & ~(SOCK_CLOEXEC | SOCK_NONBLOCK);
	if (kind != SOCK_RAW && kind != SOCK_DGRAM)
		return fail(ESOCKTNOSUPPORT);
	return withheld ? fail(EPROTONOSUPPORT) : open_netlink(type);
}

/* glibc declares addresses as transparent unions of pointers. */
#ifdef __GLIBC__
#define ADDRESS __SOCKADDR_ARG
#define CONST_ADDRESS __CONST_SOCKADDR_ARG
#define POINTER(address) (address).__sockaddr__
#else
#define ADDRESS struct sockaddr *restrict
#define CONST_ADDRESS const struct sockaddr *
#define POINTER(address) (address)
#endif

/* The daemon sends no notifications, so there is no group to join. */
static int accept_address(const void *address, socklen_t length)
{
	const struct sockaddr_nl *given = address;
	if (length < sizeof(*given) || given->nl_family != AF_NETLINK)
		return fail(EINVAL);
	return given->nl_groups ? fail(EOPNOTSUPP) : 0;
}

#define HOOK_ADDRESS(name)                                                      \
	EXPORT int name(int fd, CONST_ADDRESS address, socklen_t length)        \
	{                                                                       \
		int result = NEXT(name)(fd, address, length);                   \
		bool ours = result != 0 && errno == EINVAL && is_netlink(fd);   \
		return ours ? accept_address(POINTER(address), length) : result; \
	}

HOOK_ADDRESS(bind)
HOOK_ADDRESS(connect)

/* Errors always come capped and with their reason, so those two options hold already. */
EXPORT int setsockopt(int fd, int level, int option, const void *value, socklen_t length)
{
	int result = NEXT(setsockopt)(fd, level, option, value, length);
	if (result == 0 || level != SOL_NETLINK || !is_netlink(fd))
		return result;
	return option == NETLINK_CAP_ACK || option == NETLINK_EXT_ACK ? 0 : fail(ENOPROTOOPT);
}

/* libc's declarations promise the compiler a pointer, but a caller may pass NULL to get EFAULT. */
static socklen_t room_of(const socklen_t *volatile length) { return length ? *length : 0; }

/* Takes the address that a call has left in a buffer of the given room. */
static bool names_our_socket(int fd, const struct sockaddr *address, socklen_t room, socklen_t length)
{
	if (!address || room < sizeof(address->sa_family))
		return false;
	return (length == 0 || address->sa_family == AF_UNIX) && is_netlink(fd);
}

static void give_address(void *address, socklen_t room, socklen_t *length, uint32_t port)
{
	const struct sockaddr_nl made = {.nl_family = AF_NETLINK, .nl_pid = port};
	memcpy(address, &made, room < sizeof(made) ? room : sizeof(made));
	*length = sizeof(made);
}

EXPORT int getsockname(int fd, ADDRESS address, socklen_t *restrict length)
{
	socklen_t room = room_of(length);
	int result = NEXT(getsockname)(fd, address, length);
	if (result == 0 && names_our_socket(fd, POINTER(address), room, *length))
		give_address(POINTER(address), room, length, port_id(fd));
	return result;
}

/* Makes a message come from the kernel. Netlink has no end of file, which libnl would take for an empty answer. */
static ssize_t from_kernel(int fd, ssize_t result, void *address, socklen_t room, socklen_t *length)
{
	/* A stream never names its peer, and must not pay for a check with each read. */
	bool unnamed_data = result > 0 && *length == 0;
	if (result < 0 || unnamed_data || !names_our_socket(fd, address, room, *length))
		return result;
	give_address(address, room, length, 0);
	return result == 0 ? fail(ECONNRESET) : result;
}

EXPORT ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
	struct msghdr *volatile unpromised = message;
	if (!unpromised)
		return NEXT(recvmsg)(fd, message, flags);
	socklen_t room = message->msg_namelen;
	return from_kernel(fd, NEXT(recvmsg)(fd, message, flags), message->msg_name, room, &message->msg_namelen);
}

EXPORT ssize_t recvfrom(int fd, void *restrict data, size_t size, int flags, ADDRESS address,
			socklen_t *restrict length)
{
	socklen_t room = POINTER(address) ? room_of(length) : 0;
	ssize_t result = NEXT(recvfrom)(fd, data, size, flags, address, length);
	return room ? from_kernel(fd, result, POINTER(address), room, length) : result;
}

#ifdef __GLIBC__
/* What recvfrom becomes under _FORTIFY_SOURCE. */
EXPORT ssize_t __recvfrom_chk(int fd, void *restrict data, size_t size, size_t capacity, int flags, ADDRESS address,
			      socklen_t *restrict length)
{
	socklen_t room = POINTER(address) ? room_of(length) : 0;
	ssize_t result = NEXT(__recvfrom_chk)(fd, data, size, capacity, flags, address, length);
	return room ? from_kernel(fd, result, POINTER(address), room, length) : result;
}
#endif
