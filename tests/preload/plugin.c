/* A plug-in for RTLD_DEEPBIND, which comes by the adapter in each way that a library can. */
#include <dlfcn.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <unistd.h>

typedef struct ibv_device **lister(int *count);

const char *whose(void);
void describe(void);

static int seen_by_constructor;
static lister *volatile table[] = { ibv_get_device_list };

/* The host has one too. */
const char *whose(void)
{
	return "plugin";
}

static int count_devices(lister *list)
{
	int count = 0;
	struct ibv_device **devices = list(&count);

	if (devices)
		ibv_free_device_list(devices);
	return count;
}

__attribute__((constructor)) static void look_early(void)
{
	seen_by_constructor = count_devices(ibv_get_device_list);
}

static const char *resolve_loopback(void)
{
	struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) }, { 0 } };
	struct rdma_cm_id *id;

	if (rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) ||
	    rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, 1000))
		return "none";
	return ibv_get_device_name(id->verbs->device);
}

void describe(void)
{
	printf("whose=%s", whose());
	printf(" constructor=%d table=%d", seen_by_constructor, count_devices(table[0]));
	printf(" default=%d", count_devices(dlsym(RTLD_DEFAULT, "ibv_get_device_list")));
	printf(" loaded=%d",
	       count_devices(dlsym(dlopen("libibverbs.so.1", RTLD_NOW), "ibv_get_device_list")));
	printf(" sysfs=%d", access("/sys/class/infiniband/verbena0", R_OK));
	printf(" cm=%s\n", resolve_loopback());
}
