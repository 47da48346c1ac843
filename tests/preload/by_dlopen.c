/*
 * Stands in for -libverbs, as NCCL's wrappers do: each verb is looked up in a handle from dlopen().
 *
 *	LOAD_LIBRARY	the name to load
 *	LOAD_WITH	"dlsym" or "dlvsym"
 *	LOAD_UNSEEN	if set, calls libc's own dlopen(), as UCX can
 */
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <string.h>

#include "tools/demo/side.h"

#undef ibv_query_port
#undef ibv_reg_mr

static void *library;
static bool by_version;

__attribute__((constructor)) static void load_library(void)
{
	const char *name = getenv("LOAD_LIBRARY"), *lookup = getenv("LOAD_WITH");
	__typeof__(dlopen) *load = dlopen;

	if (!name || !lookup)
		die("LOAD_LIBRARY and LOAD_WITH must be set");
	if (getenv("LOAD_UNSEEN"))
		load = dlsym(dlopen("libc.so.6", RTLD_NOW), "dlopen");
	by_version = !strcmp(lookup, "dlvsym");
	library = load(name, RTLD_NOW);
	if (!library)
		die("%s", dlerror());
}

static void *look_up(const char *name, const char *version)
{
	void *function = by_version ? dlvsym(library, name, version) : dlsym(library, name);

	if (!function)
		die("%s", dlerror());
	return function;
}

#define VERB(version, type, name, parameters, arguments)                     \
	type name parameters                                                 \
	{                                                                    \
		__typeof__(name) *verb = look_up(#name, "IBVERBS_" version); \
                                                                             \
		return verb arguments;                                       \
	}

/* clang-format off */
VERB("1.1", struct ibv_device **, ibv_get_device_list, (int *count), (count))
VERB("1.1", void, ibv_free_device_list, (struct ibv_device **list), (list))
VERB("1.1", const char *, ibv_get_device_name, (struct ibv_device *device), (device))
VERB("1.1", struct ibv_context *, ibv_open_device, (struct ibv_device *device), (device))
VERB("1.1", int, ibv_close_device, (struct ibv_context *context), (context))
VERB("1.1", int, ibv_query_port,
     (struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *attr),
     (context, port, attr))
VERB("1.1", struct ibv_pd *, ibv_alloc_pd, (struct ibv_context *context), (context))
VERB("1.1", int, ibv_dealloc_pd, (struct ibv_pd *pd), (pd))
VERB("1.1", struct ibv_mr *, ibv_reg_mr, (struct ibv_pd *pd, void *start, size_t size, int access),
     (pd, start, size, access))
VERB("1.8", struct ibv_mr *, ibv_reg_mr_iova2,
     (struct ibv_pd *pd, void *start, size_t size, uint64_t iova, unsigned int access),
     (pd, start, size, iova, access))
VERB("1.1", int, ibv_dereg_mr, (struct ibv_mr *mr), (mr))
VERB("1.1", struct ibv_cq *, ibv_create_cq,
     (struct ibv_context *context, int depth, void *user, struct ibv_comp_channel *channel,
      int vector),
     (context, depth, user, channel, vector))
VERB("1.1", int, ibv_destroy_cq, (struct ibv_cq *cq), (cq))
VERB("1.1", struct ibv_qp *, ibv_create_qp, (struct ibv_pd *pd, struct ibv_qp_init_attr *attr),
     (pd, attr))
VERB("1.1", int, ibv_modify_qp, (struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask),
     (qp, attr, mask))
VERB("1.1", int, ibv_destroy_qp, (struct ibv_qp *qp), (qp))
VERB("1.1", const char *, ibv_wc_status_str, (enum ibv_wc_status status), (status))
/* clang-format on */
