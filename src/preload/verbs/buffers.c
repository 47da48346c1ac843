/* Buffers that the device allocates, and the way of registering that can name one. */
#include <stdlib.h>
#include <sys/mman.h>

#include "base/log.h"
#include "base/shm.h"
#include "preload/verbs/verbs.h"

/* The handle is opaque to programs. */
struct buffer_handle {
	struct ibv_pd *pd;
	void *memory;
	size_t size;
};

/* The layout of struct ibv_mr_init_attr. */
struct mr_init_attr {
	size_t length;
	int access;
	uint64_t comp_mask;
	uint64_t iova;
	void *address;
	int fd;
	uint64_t fd_offset;
	void *dma_handle;
	struct ibv_buf *buffer;
};

enum {
	MR_HAS_IOVA = 1 << 0,
	MR_HAS_ADDRESS = 1 << 1,
	MR_HAS_BUFFER = 1 << 5,
};

VERB void *ibv_alloc_buf(struct ibv_pd *pd, size_t size, struct ibv_buf **buffer)
{
	struct buffer_handle *handle;
	void *memory;

	if (inject_call_error(TARGET_ibv_alloc_buf))
		return NULL;
	handle = malloc(sizeof(*handle));
	memory = handle ? pages_alloc_shared(size ? size : 1) : NULL;
	if (!memory) {
		free(handle);
		errno = log_fail(ENOMEM, "no memory for a buffer of %zu bytes", size);
		return NULL;
	}
	*handle = (struct buffer_handle){ .pd = pd, .memory = memory, .size = size };
	*buffer = (struct ibv_buf *)handle;
	return memory;
}

VERB void ibv_free_buf(struct ibv_buf *buffer)
{
	struct buffer_handle *handle = (struct buffer_handle *)buffer;

	/* Not pages_free(): a region may still hold these pages. */
	munmap(handle->memory, handle->size ? handle->size : 1);
	free(handle);
}

VERB int ibv_export_buf_dmabuf_fd(struct ibv_buf *buffer)
{
	return as_minus_one(log_fail(-ENODATA, "no buffer of this device is a dma-buf"));
}

static int check_buffer(const struct ibv_pd *pd, const struct mr_init_attr *attr)
{
	const struct buffer_handle *handle = (const struct buffer_handle *)attr->buffer;

	if (handle->pd != pd)
		return log_refusal(-EINVAL, RULE_BAD_ARGUMENT,
				   "the buffer was allocated in another protection domain");
	if (!range_within((uintptr_t)attr->address, attr->length, (uintptr_t)handle->memory,
			  handle->size))
		return log_refusal(-EINVAL, RULE_BAD_ARGUMENT,
				   "%zu bytes at %p are outside the buffer", attr->length,
				   attr->address);
	return 0;
}

static int check_attributes(const struct ibv_pd *pd, const struct mr_init_attr *attr)
{
	if (attr->comp_mask & ~(uint64_t)(MR_HAS_IOVA | MR_HAS_ADDRESS | MR_HAS_BUFFER))
		return log_refusal(-EOPNOTSUPP, RULE_UNSUPPORTED,
				   "the device registers only the program's own memory");
	if (!(attr->comp_mask & MR_HAS_ADDRESS))
		return log_refusal(-EINVAL, RULE_BAD_ARGUMENT, "ibv_reg_mr_ex() needs an address");
	return attr->comp_mask & MR_HAS_BUFFER ? check_buffer(pd, attr) : 0;
}

static struct ibv_mr *register_as(struct ibv_pd *pd, const struct mr_init_attr *attr)
{
	uint64_t iova = attr->comp_mask & MR_HAS_IOVA ? attr->iova : (uintptr_t)attr->address;

	if (as_errno(check_attributes(pd, attr)))
		return NULL;
	return ibv_reg_mr_iova2(pd, attr->address, attr->length, iova, (unsigned int)attr->access);
}

VERB struct ibv_mr *ibv_reg_mr_ex(struct ibv_pd *pd, struct ibv_mr_init_attr *attr)
{
	return register_as(pd, (const struct mr_init_attr *)attr);
}

VERB struct ibv_mr *ibv_reg_buf_mr(struct ibv_pd *pd, struct ibv_buf *buffer, void *address,
				   size_t length, int access)
{
	const struct mr_init_attr attr = {
		.length = length,
		.access = access,
		.comp_mask = MR_HAS_ADDRESS | MR_HAS_BUFFER,
		.address = address,
		.buffer = buffer,
	};

	return register_as(pd, &attr);
}
