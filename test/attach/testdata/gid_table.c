/* Prints the interface of each of the first device's GIDs. */
#include <err.h>
#include <infiniband/verbs.h>
#include <net/if.h>
#include <stdio.h>

int main(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *context = devices && devices[0] ? ibv_open_device(devices[0]) : NULL;
	if (!context)
		err(1, "opening a device");
	struct ibv_gid_entry entries[64];
	ssize_t count = ibv_query_gid_table(context, entries, 64, 0);
	if (count < 0)
		errx(1, "ibv_query_gid_table: %zd", count);
	for (ssize_t i = 0; i < count; i++) {
		char name[IF_NAMESIZE];
		puts(if_indextoname(entries[i].ndev_ifindex, name) ?: "none");
	}
	return 0;
}
