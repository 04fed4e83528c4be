/* Keeps the GID table readable in a network namespace that lacks the daemon's interfaces. */
#include "shim.h"

#include <fcntl.h>
#include <net/if.h>

/* libibverbs fails the whole table if one GID names an unknown interface. Such a GID's file is replaced by one that says "lo". */
void replace_unknown_netdev(char *path, size_t size)
{
	if (!strstr(path, "/gid_attrs/ndevs/"))
		return;
	int saved = errno;
	char name[IF_NAMESIZE + 1] = "";
	int fd = raw_open(path, O_RDONLY);
	if (fd >= 0) {
		long length = syscall(SYS_read, fd, name, sizeof(name) - 1);
		raw_close(fd);
		if (length > 0) {
			name[length - 1] = '\0'; /* the newline */
			if (!if_nametoindex(name))
				join(path, size, settings()->sysfs, "/loopback", NULL);
		}
	}
	errno = saved;
}
