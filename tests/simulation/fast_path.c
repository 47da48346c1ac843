/* Chooses between the transport's fast path and its general one, and sees which is taken. */
#include "world.h"

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's --wrap. */
__typeof__(transport_receive_any) __real_transport_receive_any, __wrap_transport_receive_any;
__typeof__(transport_transmit_any) __real_transport_transmit_any, __wrap_transport_transmit_any;

static bool went_the_general_way;

void __wrap_transport_receive_any(struct transport *transport, const struct arrival *arrival)
{
	went_the_general_way = true;
	__real_transport_receive_any(transport, arrival);
}

enum transmit_result __wrap_transport_transmit_any(struct transport *transport, uint32_t budget)
{
	went_the_general_way = true;
	return __real_transport_transmit_any(transport, budget);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

void qp_receive(struct transport *transport, const struct arrival *arrival)
{
	went_the_general_way = false;
	(world.shuns_fast_path ? transport_receive_any : transport_receive)(transport, arrival);
	world.sights[SIGHT_FAST_RECEIVE] += !went_the_general_way;
}

enum transmit_result qp_transmit(struct transport *transport, uint32_t budget)
{
	enum transmit_result result;

	went_the_general_way = false;
	result = (world.shuns_fast_path ? transport_transmit_any : transport_transmit)(transport,
										       budget);
	world.sights[SIGHT_FAST_SEND] += !went_the_general_way;
	return result;
}
