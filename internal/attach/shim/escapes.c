/*
 * Tells the daemon when a process of a run starts a program that will not see
 * the devices, so that a run without traffic can be explained.
 *
 * This may run after vfork or in a signal handler. So it changes no memory but
 * its stack, takes no lock, and has a connection of its own that it never waits on.
 */
#include "shim.h"

#include <elf.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

enum { MAX_SEGMENTS = 24, MAX_COMMAND = 256 };

/* Returns the last value of a variable, as the loader takes it, or "". */
static const char *value_in(char *const environment[], const char *name)
{
	const char *value = "";
	size_t length = strlen(name);
	for (; environment && *environment; environment++)
		if (strncmp(*environment, name, length) == 0 && (*environment)[length] == '=')
			value = *environment + length + 1;
	return value;
}

static bool is_sudo(const char *command)
{
	static const char names[][8] = {"sudo", "doas", "su", "pkexec", "run0"};
	for (size_t i = 0; i < sizeof(names) / sizeof(*names); i++)
		if (strcmp(command, names[i]) == 0)
			return true;
	return false;
}

static bool changes_identity(const struct stat *st)
{
	return (st->st_mode & S_ISUID && st->st_uid != syscall(SYS_getuid)) ||
	       (st->st_mode & S_ISGID && st->st_mode & S_IXGRP && st->st_gid != syscall(SYS_getgid));
}

static bool read_at(int fd, void *out, size_t size, uint64_t offset)
{
	return syscall(SYS_pread64, fd, out, size, offset) == (long)size;
}

/* Go programs are left out: most are tools, and those that use rxed's library need no shim. */
static bool is_static(int fd)
{
	Elf64_Ehdr header;
	Elf64_Phdr segments[MAX_SEGMENTS];
	if (!read_at(fd, &header, sizeof(header), 0) || memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 ||
	    header.e_ident[EI_CLASS] != ELFCLASS64 || header.e_phnum > MAX_SEGMENTS ||
	    !read_at(fd, segments, header.e_phnum * sizeof(*segments), header.e_phoff))
		return false;
	for (const Elf64_Phdr *s = segments; s < segments + header.e_phnum; s++) {
		char owner[sizeof("Go")];
		if (s->p_type == PT_INTERP)
			return false;
		if (s->p_type == PT_NOTE && read_at(fd, owner, sizeof(owner), s->p_offset + sizeof(Elf64_Nhdr)) &&
		    memcmp(owner, "Go", sizeof(owner)) == 0)
			return false;
	}
	return true;
}

/* A file as execveat names it. */
struct program {
	int folder;
	const char *path;
};

static bool refuses_preload(struct program p, const struct stat *st, const char *command)
{
	if (changes_identity(st))
		return true;
	/* The loader has no loader either, and does preload. */
	if (strncmp(command, "ld-", strlen("ld-")) == 0 || strcmp(command, "ld.so") == 0)
		return false;
	if (!p.path[0])
		return is_static(p.folder);
	int fd = syscall(SYS_openat, p.folder, p.path, O_RDONLY | O_NONBLOCK | O_CLOEXEC, 0);
	if (fd < 0)
		return false;
	bool refuses = is_static(fd);
	raw_close(fd);
	return refuses;
}

static void tell(enum escape cause, const char *command)
{
	char payload[sizeof(settings()->token) + MAX_COMMAND];
	join(payload, sizeof(payload), settings()->token, "/", command, NULL);
	struct message m = {.request = {.op = OP_ESCAPED, .arg = PROTO_VERSION, .file = cause},
			    .payload = payload, .length = strlen(payload)};
	int socket = syscall(SYS_socket, AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (socket < 0)
		return;
	if (connect_to(socket, settings()->socket) == 0)
		send_message(socket, &m);
	raw_close(socket);
}

/* Returns false if there is no such program. The path is not read before the kernel has accepted it. */
static bool examine(struct program p, char *const environment[])
{
	struct stat st;
	if (syscall(SYS_newfstatat, p.folder, p.path, &st, AT_EMPTY_PATH) != 0 || !S_ISREG(st.st_mode) ||
	    !(st.st_mode & (S_IXUSR | S_IXGRP | S_IXOTH)) || !p.path)
		return false;
	const char *slash = strrchr(p.path, '/');
	const char *command = slash ? slash + 1 : p.path[0] ? p.path : "a program";
	if (is_sudo(command))
		tell(ESCAPE_SUDO, command);
	else if (!*value_in(environment, ENV_SOCKET) || !*value_in(environment, ENV_SYSFS))
		tell(ESCAPE_ENVIRONMENT, command);
	else if (!strstr(value_in(environment, "LD_PRELOAD"), SHIM_PREFIX))
		tell(ESCAPE_PRELOAD, command);
	else if (refuses_preload(p, &st, command))
		tell(ESCAPE_STATIC, command);
	return true;
}

static bool in_run(void) { return attached() && settings()->token[0]; }

static void starting_at(int folder, const char *path, char *const environment[])
{
	int saved = errno;
	if (in_run())
		examine((struct program){folder, path}, environment);
	errno = saved;
}

static void starting(const char *path, char *const environment[]) { starting_at(AT_FDCWD, path, environment); }

/* For the functions that search PATH. */
static void starting_named(const char *name, char *const environment[])
{
	if (!in_run() || strchr(name, '/')) {
		starting(name, environment);
		return;
	}
	int saved = errno;
	const char *folders = value_in(environ, "PATH");
	if (!*folders)
		folders = "/bin:/usr/bin";
	for (size_t length;; folders += length + 1) {
		char path[PATH_MAX];
		length = strcspn(folders, ":");
		if (length < sizeof(path)) {
			memcpy(path, folders, length);
			if (join(path + length, sizeof(path) - length, length ? "/" : "", name, NULL) &&
			    examine((struct program){AT_FDCWD, path}, environment))
				break;
		}
		if (!folders[length])
			break;
	}
	errno = saved;
}

/* libc's functions call one another directly, so each needs its hook. */

EXPORT int execve(const char *path, char *const arguments[], char *const environment[])
{
	starting(path, environment);
	return NEXT(execve)(path, arguments, environment);
}

EXPORT int execv(const char *path, char *const arguments[])
{
	starting(path, environ);
	return NEXT(execv)(path, arguments);
}

EXPORT int execvp(const char *name, char *const arguments[])
{
	starting_named(name, environ);
	return NEXT(execvp)(name, arguments);
}

EXPORT int execvpe(const char *name, char *const arguments[], char *const environment[])
{
	starting_named(name, environment);
	return NEXT(execvpe)(name, arguments, environment);
}

EXPORT int fexecve(int fd, char *const arguments[], char *const environment[])
{
	starting_at(fd, "", environment);
	return NEXT(fexecve)(fd, arguments, environment);
}

/* Not every libc has this, and a program that finds ours will call it. */
EXPORT int execveat(int folder, const char *path, char *const arguments[], char *const environment[], int flags)
{
	starting_at(folder, path, environment);
	return syscall(SYS_execveat, folder, path, arguments, environment, flags);
}

enum list_form { LIST_PLAIN, LIST_SEARCHED, LIST_WITH_ENVIRONMENT };

static int exec_list(enum list_form form, const char *path, const char *first, va_list rest)
{
	size_t count = 0;
	va_list counting;
	va_copy(counting, rest);
	for (const char *argument = first; argument; argument = va_arg(counting, const char *))
		count++;
	va_end(counting);
	char *arguments[count + 1];
	arguments[0] = (char *)first;
	for (size_t i = 1; i <= count; i++)
		arguments[i] = va_arg(rest, char *);
	if (form == LIST_SEARCHED) {
		starting_named(path, environ);
		return NEXT(execvp)(path, arguments);
	}
	char *const *environment = form == LIST_WITH_ENVIRONMENT ? va_arg(rest, char *const *) : environ;
	starting(path, environment);
	return NEXT(execve)(path, arguments, environment);
}

#define HOOK_LIST(name, form)                                     \
	EXPORT int name(const char *path, const char *first, ...) \
	{                                                         \
		va_list rest;                                     \
		va_start(rest, first);                            \
		int result = exec_list(form, path, first, rest);  \
		va_end(rest);                                     \
		return result;                                    \
	}

HOOK_LIST(execl, LIST_PLAIN)
HOOK_LIST(execlp, LIST_SEARCHED)
HOOK_LIST(execle, LIST_WITH_ENVIRONMENT)

/* Before glibc 2.36, dlsym(RTLD_NEXT) gives the oldest version, which runs any file that is no program as a script. */
#define HOOK_SPAWN(name, notice)                                                                             \
	EXPORT int name(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,             \
			const posix_spawnattr_t *attributes, char *const arguments[], char *const environment[]) \
	{                                                                                                    \
		notice(path, environment);                                                                   \
		return NEXT_VERSION(name, "GLIBC_2.15")(pid, path, actions, attributes, arguments, environment); \
	}

HOOK_SPAWN(posix_spawn, starting)
HOOK_SPAWN(posix_spawnp, starting_named)

EXPORT int system(const char *command)
{
	starting("/bin/sh", environ);
	return NEXT(system)(command);
}

EXPORT FILE *popen(const char *command, const char *mode)
{
	starting("/bin/sh", environ);
	return NEXT(popen)(command, mode);
}
