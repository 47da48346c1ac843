/* What the entry points of libibverbs share. Each converts an errno as its manual page says. */
#pragma once

#include <errno.h>
#include <infiniband/verbs.h>

#include "base/memory_tool.h"
#include "device/observer.h"
#include "device/verify.h"
#include "preload/verbs/inject.h"

/* verbs.map gives each its symbol version. */
#define VERB __attribute__((visibility("default")))

/* The header wraps these in macros. */
#undef ibv_query_port
#undef ibv_reg_mr
#undef ibv_reg_mr_iova

static inline int end_verb(const char *function, int error)
{
	int number = -error;

	if (likely(!error))
		return 0;
	/* A static analyser does not see that for itself. */
	if (!number)
		__builtin_unreachable();
	OBSERVE(call_return, function, error);
	errno = number;
	return number;
}

/* For verbs that return 0 or an errno. Programs print errno too, so it is set as well. */
#define as_errno(error) end_verb(__func__, error)

/* For verbs that return 0, or -1 with errno. */
#define as_minus_one(error) (as_errno(error) ? -1 : 0)

/* MemorySanitizer sees none of our stores, so a verb that has succeeded tells it of its output. */
static inline int end_output(int error, const void *output, size_t size)
{
	if (!error && memory_tool_is_present())
		memory_tool_define(output, size);
	return error;
}

#define filling(output, error) end_output(error, output, sizeof(__typeof__(*(output))))

/* Those of the objects that a new QP is to use. */
int verbs_check_qp_handles(const struct ibv_qp_init_attr_ex *attr);

/* Fills in the functions that the header's inline verbs call. */
void verbs_install_ops(struct verbs_context *verbs);

/* What the installed header does not declare: private symbols, and those of later versions. */
int ibv_query_gid_type(struct ibv_context *context, uint8_t port, unsigned int index,
		       unsigned int *type);
const char *ibv_get_sysfs_path(void);
int ibv_read_sysfs_file(const char *directory, const char *file, char *text, size_t size);
int ibv_dofork_range(void *start, size_t size);
int ibv_dontfork_range(void *start, size_t size);
int ibv_query_port_speed(struct ibv_context *context, uint32_t port, uint64_t *speed);
struct ibv_mr_init_attr;
struct ibv_mr *ibv_reg_mr_ex(struct ibv_pd *pd, struct ibv_mr_init_attr *attr);
struct ibv_buf;
void *ibv_alloc_buf(struct ibv_pd *pd, size_t size, struct ibv_buf **buffer);
void ibv_free_buf(struct ibv_buf *buffer);
struct ibv_mr *ibv_reg_buf_mr(struct ibv_pd *pd, struct ibv_buf *buffer, void *address,
			      size_t length, int access);
int ibv_export_buf_dmabuf_fd(struct ibv_buf *buffer);
