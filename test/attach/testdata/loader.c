/* usage: loader PLUGIN. Is not linked with libibverbs, and reaches it in both ways that dlopen offers. */
#include "loopback.h"

#include <dlfcn.h>

#define FROM(library, name) ((__typeof__(&name))dlsym(library, #name))

int main(int argc, char **argv)
{
	CHECK(argc == 2 && !dlopen("libibverbs.so.1", RTLD_NOW | RTLD_NOLOAD));

	void *verbs = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL);
	CHECK(verbs);
	struct ibv_device **list = FROM(verbs, ibv_get_device_list)(NULL);
	CHECK(list && list[0]);
	struct ibv_context *context = FROM(verbs, ibv_open_device)(list[0]);
	CHECK(context && FROM(verbs, ibv_alloc_pd)(context) && !FROM(verbs, ibv_close_device)(context));

	void *plugin = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
	CHECK(plugin);
	FROM(plugin, transfer_once)("rxe0");
	return 0;
}
