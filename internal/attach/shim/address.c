/* The Ethernet addresses that providers put in address handles. */
#include "shim.h"

#include <fcntl.h>
#include <stdio.h>

#include "verbs_abi.h"

/* Returns the VLAN of an address vector's source GID, or 0xffff for none. */
static uint16_t vlan_of(const struct verbs_public_context *context, const struct verbs_address *address)
{
	char slot[sizeof("/ports/255/gid_attrs/vlans/255")], path[PATH_MAX], id[8] = "";
	snprintf(slot, sizeof(slot), "/ports/%u/gid_attrs/vlans/%u", address->port, address->gid_index);
	join(path, sizeof(path), settings()->sysfs, "/sys/class/infiniband/", context->device->name, slot, NULL);
	int saved = errno, fd = raw_open(path, O_RDONLY);
	if (fd >= 0) {
		syscall(SYS_read, fd, id, sizeof(id) - 1);
		raw_close(fd);
	}
	errno = saved;
	uint16_t vlan = 0;
	for (const char *digit = id; *digit >= '0' && *digit <= '9'; digit++)
		vlan = 10 * vlan + (*digit - '0');
	return vlan ? vlan : 0xffff;
}

/* Providers look a GID up in the machine's neighbour table, which lacks our devices. The daemon routes by GID. */
EXPORT int ibv_resolve_eth_l2_from_gid(void *context, void *address, uint8_t mac[6], uint16_t *vlan)
{
	if (!attached()) {
		__typeof__(&ibv_resolve_eth_l2_from_gid) real = find_verb("ibv_resolve_eth_l2_from_gid");
		return real ? real(context, address, mac, vlan) : -ENOSYS;
	}
	static const uint8_t any_mac[6] = {0x02, 0, 0, 0, 0, 0x01};
	memcpy(mac, any_mac, sizeof(any_mac));
	if (vlan)
		*vlan = vlan_of(context, address);
	return 0;
}
