/* Transactions and RMPP, with loss and in virtual time. */
#include "subnet_sim.h"
#include "unit/unit.h"

#define SERVER (SIM_FIRST_LID + 1)

/* Sends what the window allows, and loses a quarter of the segments and of the ACKs. */
static void exchange(struct rmpp_sender *sender, struct rmpp_receiver *receiver, uint64_t *draws)
{
	struct mad segment;

	while (rmpp_next_segment(sender, &segment)) {
		bool wants_ack = false;

		if (random_next(draws) % 4 == 0)
			continue;
		assert_int_equal(rmpp_take_segment(receiver, &segment, SA_DATA_OFFSET, &wants_ack),
				 0);
		if (wants_ack && random_next(draws) % 4)
			assert_int_equal(
				rmpp_take_ack(sender,
					      &(struct rmpp_header){
						      .segment = receiver->last_received,
						      .length_or_window = receiver->last_allowed }),
				0);
	}
	sender->last_sent = sender->last_acked;
}

static void any_size_arrives_whole_despite_loss(void **state)
{
	static uint8_t message[30000];
	uint64_t draws = unit_seed();

	for (size_t i = 0; i < sizeof(message); i++)
		message[i] = (uint8_t)random_next(&draws);
	for (size_t size = SA_DATA_OFFSET; size < sizeof(message); size += size < 700 ? 1 : 997) {
		struct rmpp_receiver receiver = { 0 };
		struct rmpp_sender sender;

		rmpp_sender_init(&sender, message, size, SA_DATA_OFFSET);
		for (int round = 0; sender.last_acked < sender.count; round++) {
			assert_in_range(round, 0, 10000);
			exchange(&sender, &receiver, &draws);
		}
		assert_true(receiver.is_complete);
		assert_int_equal(receiver.size, size);
		assert_memory_equal(receiver.message + RMPP_PAYLOAD_OFFSET,
				    message + RMPP_PAYLOAD_OFFSET, size - RMPP_PAYLOAD_OFFSET);
		free(receiver.message);
	}
}

static void a_wrong_ack_aborts(void **state)
{
	static const uint8_t message[1000];
	struct rmpp_sender sender;

	rmpp_sender_init(&sender, message, sizeof(message), SA_DATA_OFFSET);
	assert_int_equal(rmpp_take_ack(&sender, &(struct rmpp_header){ .segment = 1 }),
			 RMPP_WINDOW_TOO_SMALL);
	assert_int_equal(rmpp_take_ack(&sender, &(struct rmpp_header){ .segment = 2,
								       .length_or_window = 9 }),
			 RMPP_SEGMENT_TOO_BIG);
}

static void send_to_server(struct probe *client, size_t size, uint32_t timeout_ms, uint32_t retries)
{
	struct mad start = probe_request(client, METHOD_GET, 0, 0);
	uint8_t *bytes = calloc(1, size);

	rmpp_header_encode(&(struct rmpp_header){ .is_active = size > MAD_SIZE },
			   start.bytes + MAD_HEADER_SIZE);
	memcpy(bytes, &start, sizeof(start));
	assert_null(client_send(&client->client,
				&(struct mad_message){ { .lid = SERVER, .qpn = GSI_QPN },
						       bytes,
						       size,
						       timeout_ms,
						       retries,
						       false }));
	free(bytes);
}

static struct sim *open_pair(struct probe *client, struct probe *server)
{
	struct sim *sim = sim_create(2);

	probe_open(client, sim->subnet.hosts[0], CLASS_SA, 0);
	probe_open(server, sim->subnet.hosts[1], CLASS_SA, 1 << METHOD_GET);
	return sim;
}

static void each_try_takes_its_whole_timeout(void **state)
{
	struct probe client, server;
	struct sim *sim = open_pair(&client, &server);

	send_to_server(&client, MAD_SIZE, 500, 3);
	sim_pass(sim, 2 * NS_PER_S - 1);
	assert_int_equal(server.count, 4);
	assert_int_equal(client.count, 0);
	sim_pass(sim, 1);
	assert_true(client.last.has_timed_out);
	assert_int_equal(sim->subnet.held_bytes, 0);
	sim_destroy(sim);
}

static void plug(struct sim *sim, bool is_plugged)
{
	sim->unplugged = is_plugged ? NULL : sim->subnet.hosts[1];
	subnet_train_link(sim->subnet.hosts[1]->end);
}

static void a_transfer_outlasts_a_pulled_cable(void **state)
{
	struct probe client, server;
	struct sim *sim = open_pair(&client, &server);

	/* The first segment is on its way, and its ACK will be lost. */
	send_to_server(&client, 100000, 0, 2);
	plug(sim, false);
	sim_pass(sim, 3 * NS_PER_S);
	plug(sim, true);
	sim_pass(sim, 60 * NS_PER_S);
	assert_int_equal(server.count, 1);
	assert_int_equal(server.last.size, 100000);
	assert_int_equal(client.count, 0);
	assert_int_equal(subnet_deadline_ns(&sim->subnet), NEVER);
	sim_destroy(sim);
}

static void a_receiver_gives_up_on_a_sender_that_has_gone(void **state)
{
	struct probe client, server;
	struct sim *sim = open_pair(&client, &server);

	send_to_server(&client, 100000, 0, 0);
	client_unregister(&client.client);
	sim_pass(sim, 39 * NS_PER_S);
	assert_int_equal(sim->subnet.held_bytes, MAD_SIZE);
	sim_pass(sim, NS_PER_S);
	assert_int_equal(sim->subnet.held_bytes, 0);
	assert_int_equal(server.count, 0);
	sim_destroy(sim);
}

static void a_client_has_a_limit_of_transactions(void **state)
{
	struct probe client, server;
	struct sim *sim = open_pair(&client, &server);
	struct mad mad = probe_request(&client, METHOD_GET, 0, 0);

	plug(sim, false);
	for (int i = 0; i < MAX_SENDS; i++)
		send_to_server(&client, MAD_SIZE, 1000, 0);
	assert_int_equal(client_send(&client.client,
				     &(struct mad_message){ .bytes = mad.bytes, .size = MAD_SIZE })
				 ->error,
			 -ENOMEM);
	sim_pass(sim, NS_PER_S);
	assert_int_equal(client.count, MAX_SENDS);
	sim_destroy(sim);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(any_size_arrives_whole_despite_loss),
		cmocka_unit_test(a_wrong_ack_aborts),
		cmocka_unit_test(each_try_takes_its_whole_timeout),
		cmocka_unit_test(a_transfer_outlasts_a_pulled_cable),
		cmocka_unit_test(a_receiver_gives_up_on_a_sender_that_has_gone),
		cmocka_unit_test(a_client_has_a_limit_of_transactions),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
