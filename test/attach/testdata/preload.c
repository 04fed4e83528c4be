/* Somebody else's preloaded library, which hooks the same function as ours. */
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

static int writes;

ssize_t write(int fd, const void *data, size_t length)
{
	writes++;
	return ((__typeof__(&write))dlsym(RTLD_NEXT, "write"))(fd, data, length);
}

__attribute__((destructor)) static void report(void)
{
	if (writes)
		puts("the other library saw writes");
}
