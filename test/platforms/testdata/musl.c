/* A program for musl that makes calls which the shim stands in for. */
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define REQUIRE(condition)                  \
	do {                                \
		if (!(condition)) {         \
			perror(#condition); \
			exit(1);            \
		}                           \
	} while (0)

int main(void)
{
	char *path = realpath("/dev/../dev/null", NULL);
	struct stat node;
	int fd, status;
	pid_t child;
	DIR *folder;

	REQUIRE(path && !strcmp(path, "/dev/null"));
	fd = open(path, O_WRONLY);
	REQUIRE(fd >= 0 && write(fd, "x", 1) == 1 && !close(fd));
	REQUIRE(!stat(path, &node) && S_ISCHR(node.st_mode));
	folder = opendir("/dev");
	REQUIRE(folder && readdir(folder) && !closedir(folder));
	child = fork();
	if (!child)
		_exit(7);
	REQUIRE(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 7);
	puts("musl: done");
	return 0;
}
