/* Listings that must show the tree's entries among the machine's, and libc's walks, which pass by our hooks. */
#include "shim.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <stdlib.h>
#include <sys/vfs.h>

/* Listings that have run out of the machine's entries, and go on in the tree. */
static struct {
	DIR *_Atomic machine;
	DIR *tree;
} continued[32];

enum { CONTINUED = sizeof(continued) / sizeof(*continued) };

/* Opens the tree's side of a folder that both have a part in. Kept out of line for the sake of its stack. */
__attribute__((noinline)) static DIR *open_counterpart(int fd)
{
	static const char *const shared[] = {
		"/sys/class", "/sys/class/misc", "/sys/module", "/sys/bus/pci/devices", "/dev",
	};
	struct statfs fs;
	char name[32], path[strlen(settings()->sysfs) + sizeof(name)];
	if (syscall(SYS_fstatfs, fd, &fs) != 0 || (fs.f_type != SYSFS_MAGIC && fs.f_type != TMPFS_MAGIC) ||
	    !name_folder(fd, name, sizeof(name)))
		return NULL;
	join(path, sizeof(path), settings()->sysfs, name, NULL);
	for (size_t i = 0; i < sizeof(shared) / sizeof(*shared); i++)
		if (strcmp(name, shared[i]) == 0)
			return NEXT(opendir)(path);
	return NULL;
}

static DIR *continuation(DIR *machine)
{
	for (int i = 0; i < CONTINUED; i++)
		if (continued[i].machine == machine)
			return continued[i].tree;
	DIR *tree = open_counterpart(dirfd(machine));
	if (!tree)
		return NULL;
	for (int i = 0; i < CONTINUED; i++)
		if (atomic_compare_exchange_strong(&continued[i].machine, &(DIR *){NULL}, machine))
			return continued[i].tree = tree;
	NEXT(closedir)(tree);
	return NULL;
}

static void end_continuation(DIR *machine)
{
	for (int i = 0; i < CONTINUED; i++) {
		if (machine && continued[i].machine == machine) {
			NEXT(closedir)(continued[i].tree);
			continued[i].machine = NULL;
		}
	}
}

/* Returns the next entry of the tree that the machine lacks. */
static void *next_in_tree(DIR *machine)
{
	int saved = errno;
	DIR *tree = attached() ? continuation(machine) : NULL;
	struct dirent *entry = NULL;
	while (tree && (entry = NEXT(readdir)(tree)) && syscall(SYS_faccessat, dirfd(machine), entry->d_name, F_OK) == 0)
		continue;
	errno = saved;
	return entry;
}

EXPORT struct dirent *readdir(DIR *dir) { return NEXT(readdir)(dir) ?: next_in_tree(dir); }

EXPORT void rewinddir(DIR *dir)
{
	end_continuation(dir);
	NEXT(rewinddir)(dir);
}

EXPORT int closedir(DIR *dir)
{
	DIR *volatile unpromised = dir;
	end_continuation(unpromised);
	return NEXT(closedir)(unpromised);
}

#ifdef __GLIBC__
#include <fts.h>

/* The structures with 64 in their names are the same as those without, on the processors that rxed runs on. */
EXPORT struct dirent64 *readdir64(DIR *dir) { return NEXT(readdir64)(dir) ?: next_in_tree(dir); }

static int stat_at(const char *path, void *st, long flags)
{
	REDIRECT(AT_FDCWD, path)
	return syscall(SYS_newfstatat, AT_FDCWD, path, st, flags);
}

static int glob_stat(const char *path, struct stat *st) { return stat_at(path, st, 0); }
static int glob_lstat(const char *path, struct stat *st) { return stat_at(path, st, AT_SYMLINK_NOFOLLOW); }
static void *glob_opendir(const char *path) { return opendir(path); }
static struct dirent *glob_readdir(void *dir) { return readdir(dir); }
static void glob_closedir(void *dir) { closedir(dir); }

EXPORT int glob(const char *pattern, int flags, int (*on_error)(const char *, int), glob_t *found)
{
	__typeof__(&glob) real = NEXT_VERSION(glob, "GLIBC_2.27");
	if (flags & GLOB_ALTDIRFUNC || !(room_for(pattern) > 1 || (after(pattern, "/dev/") && attached())))
		return real(pattern, flags, on_error, found);
	found->gl_stat = glob_stat;
	found->gl_lstat = glob_lstat;
	found->gl_opendir = glob_opendir;
	found->gl_readdir = glob_readdir;
	found->gl_closedir = glob_closedir;
	int result = real(pattern, flags | GLOB_ALTDIRFUNC, on_error, found);
	found->gl_flags &= ~GLOB_ALTDIRFUNC;
	return result;
}

EXPORT int glob64(const char *pattern, int flags, int (*on_error)(const char *, int), glob64_t *found)
{
	return glob(pattern, flags, on_error, (glob_t *)found);
}

/* The program's function for the innermost walk of the tree in this thread. It gets the paths that it expects. */
static __thread union visitor {
	__ftw_func_t plain;
	__nftw_func_t with_depth;
} visitor;

static int visit(const char *path, const struct stat *st, int type)
{
	return visitor.plain(path + strlen(settings()->sysfs), st, type);
}

static int visit_with_depth(const char *path, const struct stat *st, int type, struct FTW *place)
{
	size_t root = strlen(settings()->sysfs);
	return visitor.with_depth(path + root, st, type, &(struct FTW){.base = place->base - root, .level = place->level});
}

EXPORT int ftw(const char *path, __ftw_func_t function, int descriptors)
{
	REDIRECT(AT_FDCWD, path)
	union visitor outer = visitor;
	if (path == moved)
		visitor.plain = function;
	int result = NEXT(ftw)(path, path == moved ? visit : function, descriptors);
	visitor = outer;
	return result;
}

EXPORT int nftw(const char *path, __nftw_func_t function, int descriptors, int flags)
{
	REDIRECT(AT_FDCWD, path)
	union visitor outer = visitor;
	if (path == moved)
		visitor.with_depth = function;
	__typeof__(&nftw) real = NEXT_VERSION(nftw, "GLIBC_2.3.3");
	int result = real(path, path == moved ? visit_with_depth : function, descriptors, flags);
	visitor = outer;
	return result;
}

EXPORT int ftw64(const char *path, __ftw64_func_t function, int descriptors)
{
	return ftw(path, (__ftw_func_t)function, descriptors);
}

EXPORT int nftw64(const char *path, __nftw64_func_t function, int descriptors, int flags)
{
	return nftw(path, (__nftw_func_t)function, descriptors, flags);
}

typedef int fts_order(const FTSENT **, const FTSENT **);

/* The entries name their files by the tree's own path. */
EXPORT FTS *fts_open(char *const *paths, int options, fts_order *order)
{
	size_t count = 0, room = 0;
	for (; paths[count]; count++)
		room += room_for(paths[count]);
	if (room == count)
		return NEXT(fts_open)(paths, options, order);
	char **located = malloc((count + 1) * sizeof(*located) + room);
	if (!located)
		return NULL;
	char *moved = (char *)(located + count + 1);
	for (size_t i = 0; i < count; i++) {
		size_t size = room_for(paths[i]);
		located[i] = size > 1 ? (char *)locate(AT_FDCWD, paths[i], moved, size) : paths[i];
		moved += size;
	}
	located[count] = NULL;
	FTS *walk = NEXT(fts_open)(located, options, order);
	free(located);
	return walk;
}

EXPORT FTS64 *fts64_open(char *const *paths, int options, int (*order)(const FTSENT64 **, const FTSENT64 **))
{
	return (FTS64 *)fts_open(paths, options, (fts_order *)order);
}
#endif
