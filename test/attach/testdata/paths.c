/* Reaches the devices' files in each of libc's ways. */
#include <assert.h>
#include <dirent.h>
#include <fcntl.h>
#include <fts.h>
#include <ftw.h>
#include <glob.h>
#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#define CLASS "/sys/class/infiniband"
#define PKEYS CLASS "/rxe0/ports/1/pkeys"

ssize_t __readlinkat_chk(int dir, const char *path, char *out, size_t size, size_t room);

static size_t matches(const char *pattern)
{
	glob_t found;
	return glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
}

static int is_pkey(const char *path, const struct stat *st, int type, struct FTW *place)
{
	return type == FTW_F && st->st_size && !strcmp(path, PKEYS "/0") && !strcmp(path + place->base, "0");
}

static int count_entries(DIR *dir, const char *name)
{
	int count = 0;
	for (struct dirent *entry; (entry = readdir(dir));)
		count += !strcmp(entry->d_name, name);
	return count;
}

static void walks(void)
{
	assert(matches(CLASS "/*/ports/*/state") == 3 && matches("/sys/class/infiniband*") == 2);
	assert(matches("/dev/infini*/uverbs*") == 3 && matches("/sys/bus/pci/devices/*/infiniband/mlx4_0") == 1);
	assert(matches("/sys/class/net/lo/device/infiniband/*") == 3);
	assert(nftw(PKEYS, is_pkey, 4, 0) == 1);
	FTS *walk = fts_open((char *[]){PKEYS, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
	assert(fts_read(walk)->fts_info == FTS_D && !strcmp(fts_read(walk)->fts_name, "0"));
	struct dirent **entries;
	assert(scandirat(AT_FDCWD, CLASS, &entries, NULL, NULL) == 3 + 2);

	DIR *classes = opendir("/sys/class");
	assert(count_entries(classes, "infiniband") == 1 && !readdir(classes));
	rewinddir(classes);
	assert(count_entries(classes, "net") == 1);
	closedir(classes);
}

static void names(void)
{
	char text[4096];
	assert(freopen(PKEYS "/0", "r", stdin) && fgets(text, sizeof(text), stdin) && !strcmp(text, "0xffff\n"));
	struct statfs fs;
	assert(statfs(CLASS, &fs) == 0 && fs.f_type == SYSFS_MAGIC);
	assert(inotify_add_watch(inotify_init(), "/dev/infiniband", IN_CREATE) > 0);
	assert(__readlinkat_chk(AT_FDCWD, CLASS "/rxe0", text, sizeof(text), sizeof(text)) > 0);
	assert(access("/sys/module/ib_core/initstate", R_OK) == 0);

	assert(openat(open("/", O_PATH), "sys/class/infiniband/rxe0/node_type", O_RDONLY) >= 0);
	assert(access("infiniband/rxe0", F_OK) != 0);
	assert(chdir("/sys/class") == 0 && access("./infiniband/rxe0", F_OK) == 0);
	assert(chdir("net") == 0 && access("../infiniband/rxe0", F_OK) == 0);
}

static void nodes(void)
{
	int fd = fileno(fopen("/dev/infiniband/uverbs0", "r+"));
	assert(write(fd, "", 1) == -1); /* which /dev/null would take */
	struct stat st;
	struct statx stx;
	assert(fstatat(fd, "", &st, AT_EMPTY_PATH) == 0 && S_ISCHR(st.st_mode));
	assert(statx(fd, "", AT_EMPTY_PATH, STATX_TYPE, &stx) == 0 && S_ISCHR(stx.stx_mode));
}

int main(void)
{
	walks();
	names();
	nodes();
}
