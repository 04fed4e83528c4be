/* Decides which paths lie in the daemon's tree, which stands for the RDMA parts of /sys and /dev. */
#include "shim.h"

#include <fcntl.h>

/* More than the path of any folder from which a name can lead into the tree. */
enum { MAX_BASE = 128 };

const char *after(const char *path, const char *prefix)
{
	for (; *prefix; prefix++) {
		if (*path++ != *prefix)
			return NULL;
		while (*prefix == '/' && (*path == '/' || (path[0] == '.' && path[1] == '/')))
			path++;
	}
	return path;
}

/* Only these pay for finding out where a relative name starts. ":00:" is in the devices' PCI addresses. */
static bool may_lead_to_tree(const char *relative)
{
	return strstr(relative, "infiniband") || strstr(relative, NODE_CM) || strstr(relative, "ib_core") ||
	       strstr(relative, "/device") || strstr(relative, ":00:");
}

size_t room_for(const char *given)
{
	/* libc's declarations promise the compiler a path, but callers do pass NULL. */
	const char *volatile unpromised = given;
	const char *path = unpromised;
	if (!path || !(*path == '/' ? after(path, "/sys/") || after(path, NODES) : may_lead_to_tree(path)))
		return 1;
	return attached() ? strlen(settings()->sysfs) + MAX_BASE + strnlen(path, PATH_MAX) + 2 : 1;
}

bool name_folder(int dir, char *out, size_t size)
{
	if (dir == AT_FDCWD)
		return syscall(SYS_getcwd, out, size) > 0 && *out == '/';
	char link[FD_PATH_SIZE];
	long length = syscall(SYS_readlinkat, AT_FDCWD, fd_path(dir, link), out, size);
	if (length <= 0 || (size_t)length >= size)
		return false;
	out[length] = '\0';
	return *out == '/';
}

static bool make_absolute(int dir, const char *path, char *out, size_t size)
{
	if (*path == '/')
		return join(out, size, path, NULL);
	if (!name_folder(dir, out, MAX_BASE))
		return false;
	for (const char *rest;; path = rest) {
		if ((rest = after(path, "../")) && *out)
			*strrchr(out, '/') = '\0';
		else if (!rest && !(rest = after(path, "./")))
			break;
	}
	size_t used = strlen(out);
	return join(out + used, size - used, "/", path, NULL);
}

static bool exists(const char *path) { return syscall(SYS_faccessat, AT_FDCWD, path, F_OK) == 0; }

/* Whether the tree has the path up to end, and the machine does not. */
static bool only_in_tree(char *moved, const char *absolute, const char *end)
{
	char *cut = moved + (end - moved), kept = *cut;
	*cut = '\0';
	bool only = exists(moved) && !exists(absolute);
	*cut = kept;
	return only;
}

/* absolute is the end of moved. */
static bool belongs_to_tree(char *moved, const char *absolute)
{
	if (after(absolute, "/sys/class/infiniband") || after(absolute, "/sys/class/misc/rdma_cm") ||
	    after(absolute, "/sys/module/ib_core") || after(absolute, NODES))
		return true;
	const char *function = after(absolute, "/sys/bus/pci/devices/");
	if (function)
		return only_in_tree(moved, absolute, strchrnul(function, '/'));
	const char *interface = after(absolute, "/sys/class/net/");
	const char *below = interface ? after(strchrnul(interface, '/'), "/device") : NULL;
	return below && (after(below, "/infiniband") || only_in_tree(moved, absolute, below));
}

const char *locate(int dir, const char *path, char *moved, size_t size)
{
	int saved = errno;
	join(moved, size, settings()->sysfs, NULL);
	size_t root = strlen(moved);
	bool ours = make_absolute(dir, path, moved + root, size - root) && belongs_to_tree(moved, moved + root);
	if (ours)
		replace_unknown_netdev(moved, size);
	errno = saved;
	return ours ? moved : path;
}
