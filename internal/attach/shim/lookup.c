/* Finds the functions of RDMA libraries that the shim hides. */
#include "shim.h"

#include <link.h>

struct library_search {
	const char *prefix, *path;
};

static int note_library(struct dl_phdr_info *library, size_t size, void *argument)
{
	(void)size;
	struct library_search *search = argument;
	const char *name = strrchr(library->dlpi_name, '/');
	if (!name || strncmp(name, search->prefix, strlen(search->prefix)) != 0)
		return 0;
	search->path = library->dlpi_name;
	return 1;
}

/* Before glibc 2.36, dlsym(RTLD_NEXT) prefers the oldest version, whose structures differ. */
static void *look_up(void *library, const char *name)
{
	void *verb = dlvsym ? dlvsym(library, name, "IBVERBS_1.1") : NULL; /* musl has none. */
	return verb ? verb : dlsym(library, name);
}

/* RTLD_NEXT misses a library that a plug-in or a Python module loaded for itself. Such a one stays loaded from then on. */
void *find_function(const char *prefix, const char *name)
{
	void *function = look_up(RTLD_NEXT, name);
	struct library_search search = {prefix, NULL};
	if (!function && dl_iterate_phdr(note_library, &search)) {
		void *library = dlopen(search.path, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
		if (library) {
			function = look_up(library, name);
			dlclose(library);
		}
	}
	if (!function)
		errno = ENOSYS;
	return function;
}
