/*
 * The input is a series of steps: a byte that says who sends and what else happens, one that says
 * where to, and a MAD. Whatever they have set, the built-in manager must be able to repair.
 */
#include "mad_subnet.h"

#include "mgmt/joiner.h"
#include "unit/mgmt/subnet_sim.h"

#define HOSTS 2
#define CLASSES 3

struct station {
	struct probe probes[CLASSES];
	struct join join;
	bool manages;
};

static void ignore_group(struct join *join, int error, const struct member_record *group)
{
	require(error || lid_is_multicast(group->mlid));
}

static void act(struct sim *sim, struct station *station, unsigned int action)
{
	static const struct member_record group = { .mgid.s6_addr = { 0xff },
						    .pkey = DEFAULT_PKEY };
	struct subnet_node *host = station->probes[0].client.node;

	if (action == 1) {
		station->manages = !station->manages;
		subnet_set_manager(host, station->manages);
	} else if (action == 2 && station->join.membership) {
		join_end(&station->join);
	} else if (action == 2) {
		join_start(&station->join, host, &group);
	} else if (action == 3) {
		sim_add_host(sim);
	}
}

static void send_mad(struct station *station, uint8_t how, const struct mad *mad)
{
	static const uint16_t lids[] = { SM_LID, SIM_FIRST_LID, SIM_FIRST_LID + 1, PERMISSIVE_LID };
	uint8_t message[4 * MAD_SIZE] = { 0 };
	struct probe *probe = &station->probes[mad_class_is_smp(mad->bytes[1]) ? 0 : 1 + how % 2];

	memcpy(message, mad, sizeof(*mad));
	client_send(&probe->client,
		    &(struct mad_message){ .peer = { .lid = lids[how >> 1 & 3],
						     .qpn = probe->client.registration.qpn },
					   .bytes = message,
					   .size = how & 8 ? sizeof(message) : MAD_SIZE,
					   .timeout_ms = how & 16 ? 1000 : 0,
					   .retries = how >> 6 });
}

/* The second probe has RMPP done for it, and the third sends whatever segments it likes. */
static void open_station(struct station *station, struct subnet_node *host)
{
	*station = (struct station){ .join.report = ignore_group };
	probe_open(&station->probes[0], host, CLASS_SMP, 1 << METHOD_TRAP);
	probe_open(&station->probes[1], host, CLASS_SA, 1 << METHOD_GET | 1 << METHOD_GET_TABLE);
	probe_open(&station->probes[2], host, CLASS_PERFORMANCE, 0);
}

static void require_repair(struct sim *sim, struct station stations[HOSTS])
{
	struct subnet_node **hosts = sim->subnet.hosts;

	for (int i = 0; i < HOSTS; i++) {
		join_end(&stations[i].join);
		if (stations[i].manages)
			subnet_set_manager(hosts[i], false);
	}
	sim_pass(sim, 1000 * NS_PER_S);
	require(!sim->subnet.held_bytes);
	for (int i = 0; i < HOSTS; i++) {
		hosts[i]->end->info.physical_state = PHYSICAL_POLLING;
		hosts[i]->end->peer->info.physical_state = PHYSICAL_POLLING;
		subnet_train_link(hosts[i]->end);
	}
	sim_pass(sim, 0);
	for (int i = 0; i < HOSTS; i++)
		require(subnet_reaches(sim->subnet.switches[0], hosts[i]));
}

void fuzz_subnet(struct input *input)
{
	struct sim *sim = sim_create(HOSTS);
	struct station stations[HOSTS];

	for (int i = 0; i < HOSTS; i++)
		open_station(&stations[i], sim->subnet.hosts[i]);
	while (input->size) {
		uint8_t step = take_byte(input), how = take_byte(input);
		struct station *station = &stations[step % HOSTS];
		struct mad mad;

		take_bytes(input, &mad, sizeof(mad));
		act(sim, station, step >> 1 & 7);
		send_mad(station, how, &mad);
		sim_pass(sim, (step >> 4) * NS_PER_S);
	}
	require_repair(sim, stations);
	sim_destroy(sim);
}
