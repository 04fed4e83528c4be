/* Prints the interface of each of the first device's GIDs. */
#include "qp.h"

#include <net/if.h>

int main(void)
{
	struct ibv_gid_entry entries[64];
	ssize_t count = ibv_query_gid_table(open_context(NULL), entries, 64, 0);
	CHECK(count >= 0);
	for (ssize_t i = 0; i < count; i++) {
		char name[IF_NAMESIZE];
		puts(if_indextoname(entries[i].ndev_ifindex, name) ?: "none");
	}
	return 0;
}
