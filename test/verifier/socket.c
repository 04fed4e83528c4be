/* The TCP connection over which the two ends meet and keep in step. */
#include "verifier.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static void configure(int s, const struct options *opt)
{
	int on = 1;
	struct timeval limit = {.tv_sec = opt->timeout};

	if (s < 0 || setsockopt(s, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) ||
	    setsockopt(s, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)) ||
	    setsockopt(s, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit)))
		fail("no TCP connection: %m");
}

int socket_open(const struct options *opt)
{
	struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *a;
	int err = getaddrinfo(opt->address, opt->port, &hints, &a);

	if (err)
		fail("%s port %s: %s", opt->address, opt->port, gai_strerror(err));
	int s = socket(a->ai_family, SOCK_STREAM, 0);
	configure(s, opt);
	if (opt->listen) {
		int listener = s;
		if (bind(listener, a->ai_addr, a->ai_addrlen) || listen(listener, 1))
			fail("listen on %s port %s: %m", opt->address, opt->port);
		s = accept(listener, NULL, NULL);
		configure(s, opt);
		close(listener);
	} else if (connect(s, a->ai_addr, a->ai_addrlen)) {
		fail("connect to %s port %s: %m", opt->address, opt->port);
	}
	freeaddrinfo(a);
	return s;
}

/* Neither end returns before both have called it. */
void socket_exchange(int socket, const void *mine, void *theirs, size_t size)
{
	if (send(socket, mine, size, MSG_NOSIGNAL) != (ssize_t)size)
		fail("the peer has gone");
	for (size_t got = 0; got < size;) {
		ssize_t n = recv(socket, (char *)theirs + got, size - got, 0);
		if (n > 0)
			got += n;
		else if (n < 0 && errno == EAGAIN)
			fail("timed out waiting for the peer");
		else if (n == 0 || errno != EINTR)
			fail("the peer has gone");
	}
}

/* Returns the connection's local address in the form of a GID. */
union ibv_gid socket_address(int socket)
{
	union {
		struct sockaddr any;
		struct sockaddr_in v4;
		struct sockaddr_in6 v6;
	} a;
	socklen_t size = sizeof(a);
	union ibv_gid gid = {.raw = {[10] = 0xff, [11] = 0xff}};

	if (getsockname(socket, &a.any, &size))
		fail("getsockname: %m");
	if (a.any.sa_family == AF_INET)
		memcpy(gid.raw + 12, &a.v4.sin_addr, 4);
	else
		memcpy(gid.raw, &a.v6.sin6_addr, 16);
	return gid;
}
