/*
 * starter FUNCTION kept|cleared
 *
 * Has that function of libc start a shell, which prints its arguments and a variable.
 */
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define SCRIPT "echo started $MARK"
#define IS(name) (strcmp(function, #name) == 0)

int main(int argc, char **argv)
{
	if (argc < 3)
		return 0;
	const char *function = argv[1], *path = "/bin/sh";
	char *arguments[] = {"sh", "-c", SCRIPT, NULL}, *bare[] = {"MARK=intact", NULL};
	setenv("MARK", "intact", 1);
	char **given = strcmp(argv[2], "cleared") == 0 ? bare : environ;
	pid_t child = 0;
	if (IS(execve))
		execve(path, arguments, given);
	else if (IS(execvpe))
		execvpe("sh", arguments, given);
	else if (IS(execle))
		execle(path, "sh", "-c", SCRIPT, NULL, given);
	else if (IS(fexecve))
		fexecve(open(path, O_RDONLY), arguments, given);
	else if (IS(posix_spawn))
		posix_spawn(&child, path, NULL, NULL, arguments, given);
	else if (IS(posix_spawnp))
		posix_spawnp(&child, "sh", NULL, NULL, arguments, given);
	else if (IS(vfork) && vfork() == 0)
		_exit(execve(path, arguments, given));
	environ = given;
	if (IS(execv))
		execv(path, arguments);
	else if (IS(execvp))
		execvp("sh", arguments);
	else if (IS(execl))
		execl(path, "sh", "-c", SCRIPT, NULL);
	else if (IS(execlp))
		execlp("sh", "sh", "-c", SCRIPT, NULL);
	else if (IS(system))
		return system(SCRIPT);
	else if (IS(popen))
		return pclose(popen(SCRIPT, "w"));
	return wait(NULL) < 0;
}
