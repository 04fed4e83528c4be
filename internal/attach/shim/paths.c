/* Redirects the RDMA parts of /sys and /dev into the daemon's tree. */
#include "shim.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/statvfs.h>
#include <sys/vfs.h>
#include <sys/xattr.h>

/* The daemon writes counter files only when somebody is about to read one. */
__attribute__((noinline)) static void sync_counters(void)
{
	struct answer a;
	call_daemon(&(struct message){.request.op = OP_SYNC_COUNTERS}, &a);
}

static void before_reading(const char *moved)
{
	if (strstr(moved + strlen(settings()->sysfs), "counters"))
		sync_counters();
}

/* Takes a path in the tree. */
static const char *node_name(const char *moved)
{
	const char *name = after(moved + strlen(settings()->sysfs), NODES "/");
	return name && *name && *name != '.' ? name : NULL;
}

/* A hook whose function takes a folder's descriptor has a parameter that hides this one. */
static const int dir = AT_FDCWD;

#define OPEN_BODY(name, arguments)                                                                       \
	REDIRECT(dir, path)                                                                              \
	const char *node = path == moved && !(flags & (O_PATH | O_DIRECTORY)) ? node_name(moved) : NULL; \
	if (node)                                                                                        \
		return open_node(node, flags);                                                           \
	if (path == moved)                                                                               \
		before_reading(moved);                                                                   \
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
		REDIRECT(dir, path)                    \
		if (path == moved)                     \
			before_reading(moved);         \
		return NEXT(name) arguments;           \
	}

#define HOOK(type, name, parameters, arguments) \
	EXPORT type name parameters             \
	{                                       \
		REDIRECT(dir, path)             \
		return NEXT(name) arguments;    \
	}

static FILE *fopen_node(const char *node, const char *mode)
{
	int fd = open_node(node, strchr(mode, 'e') ? O_CLOEXEC : 0);
	FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
	if (!file && fd >= 0)
		raw_close(fd);
	return file;
}

/* A node's stream is good for its descriptor alone, since libc's own calls of write pass by our hook. */
#define HOOK_FOPEN(name)                                           \
	EXPORT FILE *name(const char *path, const char *mode)      \
	{                                                          \
		REDIRECT(dir, path)                                \
		if (path == moved && node_name(moved))             \
			return fopen_node(node_name(moved), mode); \
		if (path == moved)                                 \
			before_reading(moved);                     \
		return NEXT(name)(path, mode);                     \
	}

/* With AT_EMPTY_PATH these do the work of fstat, which nodes.c hooks. */
#define HOOK_STATAT(name, parameters, arguments, mode)                                \
	EXPORT int name parameters                                                    \
	{                                                                             \
		REDIRECT(dir, path)                                                   \
		int result = NEXT(name) arguments;                                    \
		if (result == 0 && flags & AT_EMPTY_PATH && is_node(dir, st->mode))   \
			st->mode = S_IFCHR | 0666;                                    \
		return result;                                                        \
	}

#define HOOK_STATFS(name)                                                                     \
	EXPORT int name(const char *path, struct name *fs)                                    \
	{                                                                                     \
		REDIRECT(dir, path)                                                           \
		int result = NEXT(name)(path, fs);                                            \
		if (result == 0 && path == moved && after(moved + strlen(settings()->sysfs), "/sys/")) \
			fs->f_type = SYSFS_MAGIC;                                             \
		return result;                                                                \
	}

HOOK_OPEN(open, (const char *path, int flags, ...), (path, flags, mode))
HOOK_OPEN(openat, (int dir, const char *path, int flags, ...), (dir, path, flags, mode))

/* libc's own calls of open pass by the hooks above. */
HOOK_FOPEN(fopen)
HOOK_READER(FILE *, freopen, (const char *path, const char *mode, FILE *file), (path, mode, file))
HOOK_READER(DIR *, opendir, (const char *path), (path))
HOOK_READER(int, chdir, (const char *path), (path))
HOOK(int, scandir,
     (const char *path, struct dirent ***list, int (*keep)(const struct dirent *),
      int (*order)(const struct dirent **, const struct dirent **)),
     (path, list, keep, order))

HOOK(int, stat, (const char *path, struct stat *st), (path, st))
HOOK(int, lstat, (const char *path, struct stat *st), (path, st))
HOOK_STATAT(fstatat, (int dir, const char *path, struct stat *st, int flags), (dir, path, st, flags), st_mode)
HOOK_STATFS(statfs)
HOOK(int, statvfs, (const char *path, struct statvfs *fs), (path, fs))
HOOK(int, inotify_add_watch, (int fd, const char *path, uint32_t mask), (fd, path, mask))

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
	REDIRECT(dir, path)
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
		REDIRECT(dir, path)                                                                 \
		ssize_t length = NEXT(name) arguments;                                              \
		return length > 0 && path == moved ? resolve_link(path, out, size, length) : length; \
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
HOOK_FOPEN(fopen64)
HOOK_READER(FILE *, freopen64, (const char *path, const char *mode, FILE *file), (path, mode, file))
HOOK(int, scandirat,
     (int dir, const char *path, struct dirent ***list, int (*keep)(const struct dirent *),
      int (*order)(const struct dirent **, const struct dirent **)),
     (dir, path, list, keep, order))
HOOK(int, scandirat64,
     (int dir, const char *path, struct dirent64 ***list, int (*keep)(const struct dirent64 *),
      int (*order)(const struct dirent64 **, const struct dirent64 **)),
     (dir, path, list, keep, order))
HOOK_STATFS(statfs64)
HOOK(int, statvfs64, (const char *path, struct statvfs64 *fs), (path, fs))
HOOK(int, scandir64,
     (const char *path, struct dirent64 ***list, int (*keep)(const struct dirent64 *),
      int (*order)(const struct dirent64 **, const struct dirent64 **)),
     (path, list, keep, order))
HOOK(int, stat64, (const char *path, struct stat64 *st), (path, st))
HOOK(int, lstat64, (const char *path, struct stat64 *st), (path, st))
HOOK_STATAT(fstatat64, (int dir, const char *path, struct stat64 *st, int flags), (dir, path, st, flags), st_mode)
HOOK_STATAT(statx, (int dir, const char *path, int flags, unsigned mask, struct statx *st),
	    (dir, path, flags, mask, st), stx_mode)
HOOK(int, __xstat, (int version, const char *path, struct stat *st), (version, path, st))
HOOK(int, __xstat64, (int version, const char *path, struct stat64 *st), (version, path, st))
HOOK(int, __lxstat, (int version, const char *path, struct stat *st), (version, path, st))
HOOK(int, __lxstat64, (int version, const char *path, struct stat64 *st), (version, path, st))
HOOK_STATAT(__fxstatat, (int version, int dir, const char *path, struct stat *st, int flags),
	    (version, dir, path, st, flags), st_mode)
HOOK_STATAT(__fxstatat64, (int version, int dir, const char *path, struct stat64 *st, int flags),
	    (version, dir, path, st, flags), st_mode)
HOOK(char *, canonicalize_file_name, (const char *path), (path))
HOOK(char *, __realpath_chk, (const char *path, char *out, size_t room), (path, out, room))
HOOK_READLINK(__readlink_chk, (const char *path, char *out, size_t size, size_t room), (path, out, size, room))
HOOK_READLINK(__readlinkat_chk, (int dir, const char *path, char *out, size_t size, size_t room),
	      (dir, path, out, size, room))
#endif
