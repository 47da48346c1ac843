/* Changes the caller's own port as a subnet manager would, with the stock libibumad. */
#pragma once

#include <infiniband/umad.h>
#include <infiniband/umad_sm.h>

#include "base/bytes.h"
#include "harness.h"

#define PKEYS_IN_BLOCK 32

/* Sends the attribute in @data by a directed route of no hops, and leaves the answer there. */
static inline void exchange_smp(uint8_t method, uint16_t attribute, uint8_t data[UMAD_LEN_SMP_DATA])
{
	int port = umad_open_port(NULL, PORT);
	int agent = umad_register(port, UMAD_CLASS_SUBN_DIRECTED_ROUTE, 1, 0, NULL);
	struct umad_smp *smp;
	int length = sizeof(*smp);
	void *umad = umad_alloc(1, umad_size() + sizeof(*smp));

	assert_true(port >= 0 && agent >= 0);
	smp = umad_get_mad(umad);
	*smp = (struct umad_smp){
		.base_version = UMAD_BASE_VERSION,
		.mgmt_class = UMAD_CLASS_SUBN_DIRECTED_ROUTE,
		.class_version = 1,
		.method = method,
		.attr_id = htobe16(attribute),
		.dr_slid = 0xffff,
		.dr_dlid = 0xffff,
	};
	memcpy(smp->data, data, sizeof(smp->data));
	umad_set_addr(umad, 0xffff, 0, 0, 0);
	assert_int_equal(umad_send(port, agent, umad, length, PATIENCE_MS, 0), 0);
	assert_int_equal(umad_recv(port, umad, &length, PATIENCE_MS), agent);
	assert_int_equal(umad_status(umad), 0);
	assert_int_equal(be16toh(smp->status), UMAD_SMP_DIRECTION);
	memcpy(data, smp->data, sizeof(smp->data));
	umad_free(umad);
	umad_close_port(port);
}

static inline void write_pkeys(const uint16_t pkeys[PKEYS_IN_BLOCK])
{
	uint8_t data[UMAD_LEN_SMP_DATA];

	for (size_t i = 0; i < PKEYS_IN_BLOCK; i++)
		store_be16(data + 2 * i, pkeys[i]);
	exchange_smp(UMAD_METHOD_SET, UMAD_SM_ATTR_PKEY_TABLE, data);
}
