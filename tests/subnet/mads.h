/* What the tests of the umad device share. They are ordinary programs on the stock libibumad. */
#pragma once

#include <infiniband/umad.h>
#include <infiniband/umad_types.h>

#include "harness.h"

#define OWN_LID 2
#define UNUSED_LID 99
#define MAD_BYTES 256

#define TEST_CLASS 0x30
#define TEST_OUI 0x027662
/* Where a vendor's MAD has its data. */
#define TEST_DATA 40

/* A message in a buffer of libibumad's. */
struct letter {
	void *buffer;
	struct umad_vendor_packet *mad;
	uint8_t *bytes;
	int size;
};

static inline int open_port(void)
{
	int port = umad_open_port(NULL, 0);

	assert_true(port >= 0);
	return port;
}

/* Returns the agent's number, or a negative errno. */
static inline int try_agent(int port, uint64_t methods, uint32_t flags)
{
	struct umad_reg_attr attr = { .mgmt_class = TEST_CLASS,
				      .mgmt_class_version = 1,
				      .flags = flags,
				      .method_mask = { methods },
				      .oui = TEST_OUI,
				      .rmpp_version = 1 };
	uint32_t agent;
	int error = umad_register2(port, &attr, &agent);

	return error ? -error : (int)agent;
}

static inline int add_agent(int port, uint64_t methods)
{
	int agent = try_agent(port, methods, 0);

	assert_true(agent >= 0);
	return agent;
}

/* A Get for @lid, which goes by RMPP if it is longer than a MAD. Free its `buffer`. */
static inline struct letter new_letter(int size, int lid, uint32_t tid)
{
	struct letter letter = { .buffer = calloc(1, umad_size() + (size_t)size), .size = size };

	letter.mad = umad_get_mad(letter.buffer);
	letter.bytes = umad_get_mad(letter.buffer);
	letter.mad->mad_hdr = (struct umad_hdr){ .base_version = 1,
						 .mgmt_class = TEST_CLASS,
						 .class_version = 1,
						 .method = UMAD_METHOD_GET,
						 .tid = htobe64(tid) };
	letter.mad->rmpp_hdr.rmpp_rtime_flags = size > MAD_BYTES ? UMAD_RMPP_FLAG_ACTIVE : 0;
	memcpy(letter.mad->oui, (uint8_t[]){ 0x02, 0x76, 0x62 }, 3);
	umad_set_addr(letter.buffer, lid, 1, 0, UMAD_QKEY);
	return letter;
}

static inline void post(int port, int agent, const struct letter *letter, int timeout_ms,
			int retries)
{
	assert_int_equal(umad_send(port, agent, letter->buffer, letter->size, timeout_ms, retries),
			 0);
}

/* Returns the agent that it was for. */
static inline int take(int port, struct letter *letter)
{
	int agent = umad_recv(port, letter->buffer, &letter->size, PATIENCE_MS);

	assert_true(agent >= 0);
	return agent;
}

static inline uint32_t tid_of(const struct letter *letter)
{
	return (uint32_t)be64toh(letter->mad->mad_hdr.tid);
}
