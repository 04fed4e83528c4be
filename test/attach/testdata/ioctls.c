/* usage: ioctls answers|advises|only DEVICE. Makes the ioctls that libibverbs makes, from release 59 on or if so built. */
#include "loopback.h"

#include <fcntl.h>
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

enum { MOST_ATTRS = 4, SIZE = 1 << 16 };

static struct ib_uverbs_attr attr(uint16_t id, uint16_t length, uint64_t data)
{
	return (struct ib_uverbs_attr){.attr_id = id, .len = length, .flags = UVERBS_ATTR_F_MANDATORY, .data = data};
}

/* Returns the errno. */
static int call(int fd, uint16_t object, uint16_t method, int count, const struct ib_uverbs_attr *attrs)
{
	size_t length = sizeof(struct ib_uverbs_ioctl_hdr) + count * sizeof(*attrs);
	struct ib_uverbs_ioctl_hdr *header = calloc(1, length);
	*header = (struct ib_uverbs_ioctl_hdr){.length = length, .object_id = object, .method_id = method, .num_attrs = count};
	memcpy(header->attrs, attrs, count * sizeof(*attrs));
	int error = ioctl(fd, RDMA_VERBS_IOCTL, header) ? errno : 0;
	free(header);
	return error;
}

static int advise(struct ibv_pd *pd, int advice, uint32_t flags, struct ibv_sge *sge)
{
	struct ib_uverbs_attr attrs[MOST_ATTRS] = {
		attr(UVERBS_ATTR_ADVISE_MR_PD_HANDLE, 0, pd->handle), attr(UVERBS_ATTR_ADVISE_MR_ADVICE, 8, advice),
		attr(UVERBS_ATTR_ADVISE_MR_FLAGS, 4, flags), attr(UVERBS_ATTR_ADVISE_MR_SGE_LIST, sizeof(*sge), (uintptr_t)sge),
	};
	return call(pd->context->cmd_fd, UVERBS_OBJECT_MR, UVERBS_METHOD_ADVISE_MR, MOST_ATTRS, attrs);
}

/* A second request for the context must not lose the descriptor that the first has made. */
static void asks_twice_for_a_context(void)
{
	int fd = open("/dev/infiniband/uverbs0", O_RDWR);
	struct ib_uverbs_attr events = attr(UVERBS_ATTR_ASYNC_EVENT_ALLOC_FD_HANDLE, 0, 0);
	CHECK(call(fd, UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE, 0, &events) == EPROTONOSUPPORT);
	CHECK(call(fd, UVERBS_OBJECT_DEVICE, UVERBS_METHOD_GET_CONTEXT, 0, &events) == 0);
	CHECK(call(fd, UVERBS_OBJECT_DEVICE, UVERBS_METHOD_GET_CONTEXT, 0, &events) == EINVAL);
	CHECK(call(fd, UVERBS_OBJECT_ASYNC_EVENT, UVERBS_METHOD_ASYNC_EVENT_ALLOC, 1, &events) == 0);
}

static void answers(struct loopback *l)
{
	asks_twice_for_a_context();
	int fd = l->context->cmd_fd;
	struct ib_uverbs_attr twice[] = {attr(0, 0, 0), attr(0, 0, 0)}, unknown = attr(99, 0, 0);
	CHECK(call(fd, UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE, 0, twice) == EPROTONOSUPPORT);
	CHECK(call(fd, UVERBS_OBJECT_DM, UVERBS_METHOD_DM_ALLOC, 0, twice) == EPROTONOSUPPORT);
	CHECK(call(fd, 0x1234, 0x1234, 0, twice) == EPROTONOSUPPORT);
	CHECK(call(fd, UVERBS_OBJECT_MR, UVERBS_METHOD_ADVISE_MR, 1, &unknown) == EPROTONOSUPPORT);
	CHECK(call(fd, UVERBS_OBJECT_MR, UVERBS_METHOD_ADVISE_MR, 1, twice) == EINVAL);
	CHECK(call(fd, UVERBS_OBJECT_MR, UVERBS_METHOD_ADVISE_MR, 2, twice) == EINVAL);
	CHECK(call(fd, UVERBS_OBJECT_DEVICE, UVERBS_METHOD_GET_CONTEXT, 0, twice) == EINVAL);
	CHECK(ioctl(fd, RDMA_VERBS_IOCTL, &(struct ib_uverbs_ioctl_hdr){.length = 8}) == -1 && errno == EINVAL);
	CHECK(advise(l->pd, IBV_ADVISE_MR_ADVICE_PREFETCH, 0, NULL) == EFAULT);
	CHECK(ioctl(open("/dev/null", O_RDONLY), RDMA_VERBS_IOCTL, twice) == -1 && errno == ENOTTY);
	loopback_transfer(l);
}

static void advises(struct loopback *l)
{
	const int read = IBV_ADVISE_MR_ADVICE_PREFETCH, write = IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE,
		  flush = IBV_ADVISE_MR_FLAG_FLUSH;
	char *pages = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct ibv_sge pinned = {(uintptr_t)l->mr->addr, 8, l->mr->lkey};
	struct ibv_mr *writable = ibv_reg_mr(l->pd, pages, SIZE, IBV_ACCESS_ON_DEMAND | IBV_ACCESS_LOCAL_WRITE);
	if (!writable) {
		CHECK(advise(l->pd, read, flush, &pinned) == EOPNOTSUPP);
		puts("no on-demand paging");
		return;
	}
	struct ibv_mr *readable = ibv_reg_mr(l->pd, pages, SIZE, IBV_ACCESS_ON_DEMAND);
	struct ibv_sge whole = {(uintptr_t)pages, SIZE, writable->lkey}, read_only = {whole.addr, SIZE, readable->lkey},
		       beyond = {whole.addr + 1, SIZE, whole.lkey}, keyless = {whole.addr, SIZE, whole.lkey ^ 1};
	CHECK(advise(l->pd, read, 0, &whole) == 0 && advise(l->pd, write, flush, &whole) == 0);
	CHECK(advise(l->pd, read, flush, &read_only) == 0 && advise(l->pd, write, flush, &read_only) == EPERM);
	CHECK(advise(ibv_alloc_pd(l->context), read, flush, &whole) == EPERM);
	CHECK(advise(l->pd, read, flush, &beyond) == EFAULT && advise(l->pd, read, flush, &keyless) == ENOENT);
	CHECK(advise(l->pd, read, flush, &pinned) == EINVAL && advise(l->pd, read, 2, &whole) == EINVAL);
	CHECK(advise(l->pd, 9, flush, &whole) == EOPNOTSUPP);
	CHECK(!munmap(pages, SIZE) && advise(l->pd, read, flush, &whole) == EFAULT && advise(l->pd, read, 0, &whole) == 0);
	CHECK(advise(l->pd, IBV_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT, flush, &whole) == 0);
	puts("prefetched");
}

int main(int argc, char **argv)
{
	CHECK(argc == 3);
	if (strcmp(argv[1], "only") == 0) {
		/* A libibverbs without write() asks for the context at once. */
		int fd = open("/dev/infiniband/uverbs0", O_RDWR);
		return call(fd, UVERBS_OBJECT_DEVICE, UVERBS_METHOD_GET_CONTEXT, 0, &(struct ib_uverbs_attr){0}) != EPROTONOSUPPORT;
	}
	struct loopback l = loopback_open(argv[2]);
	(strcmp(argv[1], "answers") == 0 ? answers : advises)(&l);
	return 0;
}
