/* The process's environment, and hooks that concern the process as a whole. */
#include "shim.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>

static bool join_list(char *out, size_t size, const char *part, va_list rest)
{
	size_t used = 0;
	bool whole = true;
	for (; part && whole; part = va_arg(rest, const char *)) {
		while (*part && used < size - 1)
			out[used++] = *part++;
		whole = !*part;
	}
	out[used] = '\0';
	return whole;
}

bool join(char *out, size_t size, ...)
{
	va_list parts;
	va_start(parts, size);
	const char *first = va_arg(parts, const char *);
	bool whole = join_list(out, size, first, parts);
	va_end(parts);
	return whole;
}

static struct stat first_stderr;

void complain(const char *first, ...)
{
	/* A program that has closed its standard error may have any file under that number. */
	struct stat now;
	if (raw_fstat(STDERR_FILENO, &now) != 0 || now.st_dev != first_stderr.st_dev || now.st_ino != first_stderr.st_ino)
		return;
	char line[1024] = "rxed: ";
	size_t length = strlen(line);
	va_list rest;
	va_start(rest, first);
	join_list(line + length, sizeof(line) - length, first, rest);
	va_end(rest);
	length = strlen(line);
	line[length++] = '\n';
	syscall(SYS_write, STDERR_FILENO, line, length);
}

/* Another library's constructor may get here before ours, but no second thread does. */
const struct settings *settings(void)
{
	static struct settings copy;
	static bool loaded;
	if (!loaded) {
		join(copy.socket, sizeof(copy.socket), getenv(ENV_SOCKET), NULL);
		join(copy.sysfs, sizeof(copy.sysfs), getenv(ENV_SYSFS), NULL);
		join(copy.token, sizeof(copy.token), getenv(ENV_TOKEN), NULL);
		copy.token_length = strlen(copy.token);
		raw_fstat(STDERR_FILENO, &first_stderr);
		loaded = true;
	}
	return &copy;
}

void *find_next(struct hidden_function *function)
{
	void *next = atomic_load_explicit(&function->address, memory_order_relaxed);
	if (!next) {
		if (function->version && dlvsym)
			next = dlvsym(RTLD_NEXT, function->name, function->version);
		if (!next)
			next = dlsym(RTLD_NEXT, function->name);
		atomic_store_explicit(&function->address, next, memory_order_relaxed);
	}
	return next;
}

/* The linker defines these around the section that NEXT fills. */
extern struct hidden_function __start_hidden_functions[] __attribute__((visibility("hidden")));
extern struct hidden_function __stop_hidden_functions[] __attribute__((visibility("hidden")));

__attribute__((constructor)) static void start(void)
{
	int saved = errno;
	settings(); /* Servers clear their environment, or overwrite it with a process title. */
	for (struct hidden_function *f = __start_hidden_functions; f < __stop_hidden_functions; f++)
		find_next(f);
	/* No libc has them all, and the program must not find our error. */
	while (dlerror())
		continue;
	errno = saved;
}

/* glibc's shared library has only the first of these, and musl only the second. */
typedef void fork_handler(void);
extern int __register_atfork(fork_handler *, fork_handler *, fork_handler *, void *library);
extern int pthread_atfork(fork_handler *, fork_handler *, fork_handler *) __attribute__((weak));

void at_fork(fork_handler *prepare, fork_handler *parent, fork_handler *child)
{
	__typeof__(&__register_atfork) real = NEXT(__register_atfork);
	if (real)
		real(prepare, parent, child, NULL);
	else
		pthread_atfork(prepare, parent, child);
}

uint64_t soft_limit(int resource)
{
	struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
	syscall(SYS_prlimit64, 0, resource, NULL, &limit);
	return limit.rlim_cur;
}

int raw_open(const char *path, int flags) { return syscall(SYS_openat, AT_FDCWD, path, flags | O_CLOEXEC, 0); }

const char *fd_path(int fd, char out[FD_PATH_SIZE])
{
	char digits[12] = "", *number = digits + sizeof(digits) - 1;
	unsigned rest = fd;
	do
		*--number = '0' + rest % 10;
	while (rest /= 10);
	join(out, FD_PATH_SIZE, "/proc/thread-self/fd/", number, NULL);
	return out;
}

/* A process names one tracer. MPI libraries name "any", and need that to stay. */
static atomic_bool program_named_tracer;

EXPORT int prctl(int option, ...)
{
	unsigned long args[4];
	va_list list;
	va_start(list, option);
	for (int i = 0; i < 4; i++)
		args[i] = va_arg(list, unsigned long);
	va_end(list);
	if (option == PR_SET_PTRACER)
		program_named_tracer = args[0] != 0;
	return NEXT(prctl)(option, args[0], args[1], args[2], args[3]);
}

void allow_tracer(pid_t daemon)
{
	if (daemon > 0 && !program_named_tracer)
		syscall(SYS_prctl, PR_SET_PTRACER, (long)daemon, 0L, 0L, 0L);
}

/* AddressSanitizer insists on being the first library. This stops it, even if a script replaces ASAN_OPTIONS. */
EXPORT const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }
