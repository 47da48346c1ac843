/*
 * The verbs that this device lacks. Each must exist all the same: the stock one would take our
 * context for its own, and crash. None reads its arguments, so this file does without the header,
 * whose version would decide which of them it declares.
 */
#include <errno.h>

#include "base/log.h"
#include "device/observer.h"

static void refuse(const char *name, bool is_routine)
{
	int error =
		log_refusal(-EOPNOTSUPP, RULE_UNSUPPORTED, "the device does not have %s()", name);

	if (!is_routine)
		OBSERVE(call_return, name, error);
	errno = -error;
}

#define DEFINE_REFUSAL(type, name, result, is_routine)          \
	__attribute__((visibility("default"))) type name(void); \
	type name(void)                                         \
	{                                                       \
		refuse(#name, is_routine);                      \
		return result;                                  \
	}

#define REFUSE(type, name, result) DEFINE_REFUSAL(type, name, result, false)
#define REFUSE_POINTER(name) REFUSE(void *, name, NULL)
#define REFUSE_ERRNO(name) REFUSE(int, name, EOPNOTSUPP)
#define REFUSE_DESCRIPTOR(name) REFUSE(int, name, -1)
#define REFUSE_VOID(name) REFUSE(void, name, )

/* Objects shared between processes through the kernel's command descriptor. */
REFUSE_POINTER(ibv_import_device)
REFUSE_POINTER(ibv_import_pd)
REFUSE_POINTER(ibv_import_mr)
REFUSE_POINTER(ibv_import_dm)
REFUSE_VOID(ibv_unimport_pd)
REFUSE_VOID(ibv_unimport_mr)
REFUSE_VOID(ibv_unimport_dm)

/* Vendors' connection options. librdmacm always tries, and goes on only after this error. */
DEFINE_REFUSAL(int, ibv_query_ece, EOPNOTSUPP, true)
DEFINE_REFUSAL(int, ibv_set_ece, EOPNOTSUPP, true)

/* dma-buf, and memory that a provider steers. */
REFUSE_POINTER(ibv_reg_dmabuf_mr)
REFUSE_DESCRIPTOR(ibv_dm_export_dmabuf_fd)
REFUSE_POINTER(ibv_alloc_dmah)
REFUSE_ERRNO(ibv_dealloc_dmah)

/* Completion counters. */
REFUSE_ERRNO(_ibv_query_comp_cntr_caps)
REFUSE_POINTER(ibv_create_comp_cntr)
REFUSE_ERRNO(ibv_destroy_comp_cntr)
REFUSE_ERRNO(ibv_qp_attach_comp_cntr)
REFUSE_ERRNO(ibv_set_comp_cntr)
REFUSE_ERRNO(ibv_set_err_comp_cntr)
REFUSE_ERRNO(ibv_inc_comp_cntr)
REFUSE_ERRNO(ibv_inc_err_comp_cntr)
REFUSE_ERRNO(ibv_read_comp_cntr)
REFUSE_ERRNO(ibv_read_err_comp_cntr)
