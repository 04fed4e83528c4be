/* What the probes share. */
#include "probe.h"

#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

enum { ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC };

static const char *device_name;
static struct ibv_context *context;
static struct ibv_pd *pd;
static struct ibv_cq *cq;
static struct ibv_qp *qp;
static struct ibv_mr *scratch;

char *map_pages(void *place, size_t count, char fill)
{
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | (place ? MAP_FIXED : 0);
	char *pages = mmap(place, count * PAGE, READ_WRITE, flags, -1, 0);
	CHECK(pages != MAP_FAILED);
	return fill ? memset(pages, fill, count * PAGE) : pages;
}

struct ibv_mr *must_register(void *start, size_t length)
{
	struct ibv_mr *mr = ibv_reg_mr(pd, start, length, ACCESS);
	CHECK(mr);
	return mr;
}

bool holds(const char *start, size_t length, char value)
{
	return start[0] == value && memcmp(start, start + 1, length - 1) == 0;
}

bool is_mapped(const char *page) { return mincore((void *)page, 1, &(unsigned char){0}) == 0; }

static void connect_to_itself(void)
{
	struct ibv_qp_attr attr = {
		.ah_attr = route_to_self(context, 1), .path_mtu = IBV_MTU_1024, .dest_qp_num = qp->qp_num,
		.qp_access_flags = ACCESS, .timeout = 18, .retry_cnt = 7, .max_rd_atomic = 1, .max_dest_rd_atomic = 1,
	};
	CHECK(!connect_qp(qp, attr));
}

void open_device(void)
{
	context = open_context(device_name);
	CHECK((pd = ibv_alloc_pd(context)) && (cq = ibv_create_cq(context, 4, NULL, NULL, 0)));
	struct ibv_qp_init_attr init = {.qp_type = IBV_QPT_RC, .send_cq = cq, .recv_cq = cq, .cap = {1, 1, 1, 1, 0}};
	CHECK(qp = ibv_create_qp(pd, &init));
	connect_to_itself();
	scratch = must_register(map_pages(NULL, 16, 0), 16 * PAGE);
}

void close_device(void)
{
	CHECK(ibv_destroy_qp(qp) == 0 && ibv_destroy_cq(cq) == 0 && ibv_close_device(context) == 0);
}

static void carry_out(struct ibv_send_wr wr, size_t length)
{
	struct ibv_sge sge = {(uintptr_t)scratch->addr, length, scratch->lkey};
	wr.sg_list = &sge;
	wr.num_sge = 1;
	wr.send_flags = IBV_SEND_SIGNALED;
	CHECK(ibv_post_send(qp, &wr, &(struct ibv_send_wr *){0}) == 0);
	struct ibv_wc wc;
	int found;
	while ((found = ibv_poll_cq(cq, 1, &wc)) == 0)
		continue;
	CHECK(found == 1 && wc.status == IBV_WC_SUCCESS);
}

static void transfer(enum ibv_wr_opcode opcode, struct ibv_mr *mr, size_t offset, size_t length)
{
	carry_out((struct ibv_send_wr){.opcode = opcode, .wr.rdma = {(uintptr_t)mr->addr + offset, mr->rkey}}, length);
}

void device_fill(struct ibv_mr *mr, size_t offset, size_t length, char value)
{
	memset(scratch->addr, value, length);
	transfer(IBV_WR_RDMA_WRITE, mr, offset, length);
}

bool device_finds(struct ibv_mr *mr, size_t offset, size_t length, char value)
{
	memset(scratch->addr, ~value, length);
	transfer(IBV_WR_RDMA_READ, mr, offset, length);
	return holds(scratch->addr, length, value);
}

void device_increment(struct ibv_mr *mr, size_t offset)
{
	struct ibv_send_wr wr = {
		.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
		.wr.atomic = {.remote_addr = (uintptr_t)mr->addr + offset, .compare_add = 1, .rkey = mr->rkey},
	};
	carry_out(wr, sizeof(uint64_t));
}

static void *idle(void *unused)
{
	pause();
	return unused;
}

/* Makes this process's userfaultfd and PROCMAP_QUERY fail, as they do in a container on Linux 6.1. */
static void imitate_old_kernel(void)
{
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_userfaultfd, 3, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ioctl, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0xc0686611, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOTTY),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = {sizeof(filter) / sizeof(*filter), filter};
	CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) && !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program));
}

static void run(void (*probe)(void), const char *settings)
{
	CHECK(!strstr(settings, "threaded") || pthread_create(&(pthread_t){0}, NULL, idle, NULL) == 0);
	CHECK(!strstr(settings, "fork-init") || ibv_fork_init() == 0);
	open_device();
	probe();
}

int main(int argc, char **argv)
{
	CHECK(argc >= 4);
	setvbuf(stdout, NULL, _IOLBF, 0);
	device_name = argv[1];
	if (strstr(argv[2], "old-kernel"))
		imitate_old_kernel();
	for (char **name = &argv[3]; *name; name++) {
		void (*probe)(void) = dlsym(RTLD_DEFAULT, *name);
		CHECK(probe);
		pid_t child = fork();
		if (child == 0) {
			run(probe, argv[2]);
			_exit(0);
		}
		int status;
		CHECK(waitpid(child, &status, 0) == child);
		const char *failure = WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "failed";
		printf("%s: %s\n", *name, status == 0 ? "ok" : failure);
	}
	return 0;
}
