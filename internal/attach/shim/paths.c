/* Redirects the RDMA parts of /sys and /dev into the daemon's tree. */
#include "shim.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/xattr.h>

#define NODES "/dev/infiniband"

/* Returns what follows the prefix, or NULL. A run of slashes counts as one. */
static const char *after(const char *path, const char *prefix)
{
	for (; *prefix; prefix++) {
		if (*path++ != *prefix)
			return NULL;
		while (*prefix == '/' && *path == '/')
			path++;
	}
	return path;
}

/* Returns the size of the path's replacement, or 1 if it needs none. */
static size_t room_for(const char *given)
{
	/* libc's declarations promise the compiler a path, but callers do pass NULL. */
	const char *volatile unpromised = given;
	const char *path = unpromised;
	if (!path)
		return 1;
	if (!after(path, "/sys/class/infiniband") && !after(path, "/sys/class/misc/rdma_cm") && !after(path, NODES))
		return 1;
	return attached() ? strlen(settings()->sysfs) + strnlen(path, PATH_MAX) + 1 : 1;
}

/* Replaces the variable "path" for the rest of the block, if it is one of ours. */
#define REDIRECT(path)                                                  \
	char moved[room_for(path)];                                     \
	if (sizeof(moved) > 1) {                                        \
		join(moved, sizeof(moved), settings()->sysfs, path, NULL); \
		replace_unknown_netdev(moved, sizeof(moved));           \
		path = moved;                                           \
	}

/* The daemon writes counter files only when somebody is about to read one. */
__attribute__((noinline)) static void sync_counters(void)
{
	struct answer a;
	call_daemon(&(struct message){.request.op = OP_SYNC_COUNTERS}, &a);
}

static void before_reading(const char *path)
{
	if (room_for(path) > 1 && strstr(path, "counters"))
		sync_counters();
}

static const char *node_name(const char *path, int flags)
{
	const char *name = room_for(path) > 1 && !(flags & (O_PATH | O_DIRECTORY)) ? after(path, NODES "/") : NULL;
	return name && *name && *name != '.' ? name : NULL;
}

#define OPEN_BODY(name, arguments)                 \
	const char *node = node_name(path, flags); \
	if (node)                                  \
		return open_node(node, flags);     \
	before_reading(path);                      \
	REDIRECT(path)                             \
	return NEXT(name) arguments;

#define HOOK_OPEN(name, parameters, arguments)                               \
	EXPORT int name parameters                                           \
	{                                                                    \
		va_list rest;                                                \
		va_start(rest, flags);                                       \
		bool creates = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE; \
		mode_t mode = creates ? va_arg(rest, mode_t) : 0;            \
		va_end(rest);                                                \
		OPEN_BODY(name, arguments)                                   \
	}

#define HOOK_FORTIFIED_OPEN(name, parameters, arguments) \
	EXPORT int name parameters { OPEN_BODY(name, arguments) }

#define HOOK_READER(type, name, parameters, arguments) \
	EXPORT type name parameters                    \
	{                                              \
		before_reading(path);                  \
		REDIRECT(path)                         \
		return NEXT(name) arguments;           \
	}

#define HOOK(type, name, parameters, arguments) \
	EXPORT type name parameters             \
	{                                       \
		REDIRECT(path)                  \
		return NEXT(name) arguments;    \
	}

HOOK_OPEN(open, (const char *path, int flags, ...), (path, flags, mode))
HOOK_OPEN(openat, (int dir, const char *path, int flags, ...), (dir, path, flags, mode))

/* libc's own calls of open pass by the hooks above. */
HOOK_READER(FILE *, fopen, (const char *path, const char *mode), (path, mode))
HOOK_READER(DIR *, opendir, (const char *path), (path))
HOOK_READER(int, chdir, (const char *path), (path))
HOOK(int, scandir,
     (const char *path, struct dirent ***list, int (*keep)(const struct dirent *),
      int (*order)(const struct dirent **, const struct dirent **)),
     (path, list, keep, order))

HOOK(int, stat, (const char *path, struct stat *st), (path, st))
HOOK(int, lstat, (const char *path, struct stat *st), (path, st))
HOOK(int, fstatat, (int dir, const char *path, struct stat *st, int flags), (dir, path, st, flags))

HOOK(int, access, (const char *path, int mode), (path, mode))
HOOK(int, eaccess, (const char *path, int mode), (path, mode))
HOOK(int, euidaccess, (const char *path, int mode), (path, mode))
HOOK(int, faccessat, (int dir, const char *path, int mode, int flags), (dir, path, mode, flags))
HOOK(ssize_t, getxattr, (const char *path, const char *name, void *out, size_t size), (path, name, out, size))
HOOK(ssize_t, lgetxattr, (const char *path, const char *name, void *out, size_t size), (path, name, out, size))
HOOK(ssize_t, listxattr, (const char *path, char *out, size_t size), (path, out, size))
HOOK(ssize_t, llistxattr, (const char *path, char *out, size_t size), (path, out, size))

/* Only glibc has it. */
char *canonicalize_file_name(const char *path);

/* Before glibc 2.36, RTLD_NEXT finds the oldest realpath, which cannot allocate its result. */
EXPORT char *realpath(const char *path, char *out)
{
	REDIRECT(path)
	__typeof__(&canonicalize_file_name) allocating = out ? NULL : NEXT(canonicalize_file_name);
	return allocating ? allocating(path) : NEXT(realpath)(path, out);
}

/* Returns the length of the path that the link leads to, which it leaves in out, or else the given length. */
__attribute__((noinline)) static ssize_t resolve_link(const char *link, char *out, size_t size, ssize_t length)
{
	char whole[PATH_MAX];
	if (!NEXT(realpath)(link, whole))
		return length;
	length = strnlen(whole, size);
	memcpy(out, whole, length);
	return length;
}

/* A relative link in the tree would mislead those who resolve a path step by step, such as "readlink -f" and Python. */
#define HOOK_READLINK(name, parameters, arguments)                                                  \
	EXPORT ssize_t name parameters                                                              \
	{                                                                                           \
		REDIRECT(path)                                                                      \
		ssize_t length = NEXT(name) arguments;                                              \
		return length > 0 && sizeof(moved) > 1 ? resolve_link(path, out, size, length) : length; \
	}

HOOK_READLINK(readlink, (const char *path, char *out, size_t size), (path, out, size))
HOOK_READLINK(readlinkat, (int dir, const char *path, char *out, size_t size), (dir, path, out, size))

#ifdef __GLIBC__
HOOK_OPEN(open64, (const char *path, int flags, ...), (path, flags, mode))
HOOK_OPEN(openat64, (int dir, const char *path, int flags, ...), (dir, path, flags, mode))
HOOK_FORTIFIED_OPEN(__open_2, (const char *path, int flags), (path, flags))
HOOK_FORTIFIED_OPEN(__open64_2, (const char *path, int flags), (path, flags))
HOOK_FORTIFIED_OPEN(__openat_2, (int dir, const char *path, int flags), (dir, path, flags))
HOOK_FORTIFIED_OPEN(__openat64_2, (int dir, const char *path, int flags), (dir, path, flags))
HOOK_READER(FILE *, fopen64, (const char *path, const char *mode), (path, mode))
HOOK(int, scandir64,
     (const char *path, struct dirent64 ***list, int (*keep)(const struct dirent64 *),
      int (*order)(const struct dirent64 **, const struct dirent64 **)),
     (path, list, keep, order))
HOOK(int, stat64, (const char *path, struct stat64 *st), (path, st))
HOOK(int, lstat64, (const char *path, struct stat64 *st), (path, st))
HOOK(int, fstatat64, (int dir, const char *path, struct stat64 *st, int flags), (dir, path, st, flags))
HOOK(int, statx, (int dir, const char *path, int flags, unsigned mask, struct statx *st), (dir, path, flags, mask, st))
HOOK(int, __xstat, (int version, const char *path, struct stat *st), (version, path, st))
HOOK(int, __xstat64, (int version, const char *path, struct stat64 *st), (version, path, st))
HOOK(int, __lxstat, (int version, const char *path, struct stat *st), (version, path, st))
HOOK(int, __lxstat64, (int version, const char *path, struct stat64 *st), (version, path, st))
HOOK(int, __fxstatat, (int version, int dir, const char *path, struct stat *st, int flags),
     (version, dir, path, st, flags))
HOOK(int, __fxstatat64, (int version, int dir, const char *path, struct stat64 *st, int flags),
     (version, dir, path, st, flags))
HOOK(char *, canonicalize_file_name, (const char *path), (path))
HOOK(char *, __realpath_chk, (const char *path, char *out, size_t room), (path, out, room))
HOOK_READLINK(__readlink_chk, (const char *path, char *out, size_t size, size_t room), (path, out, size, room))
#endif
