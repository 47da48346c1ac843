/* A subnet in virtual time, with clients that keep the last message that they got. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "mgmt/mad/client.h"
#include "mgmt/mad/rmpp.h"
#include "mgmt/subnet.h"
#include "wire/packet.h"

/* Host number N has this LID plus N. */
#define SIM_FIRST_LID 0x100

struct sim {
	struct subnet subnet;
	struct link_counters counters; /* Of every host. */
	uint32_t reregistrations;
	uint32_t drops;
	const struct subnet_node *unplugged;
};

struct probe {
	struct mad_client client;
	uint32_t count;
	struct mad_message last;
	struct mad_header header;
	struct mad start; /* Of the last message. */
};

static inline struct sim *sim_of(struct subnet *subnet)
{
	return container_of(subnet, struct sim, subnet);
}

static inline void sim_ignore_port(struct subnet *subnet, struct subnet_node *host)
{
}

static inline void sim_reregister(struct subnet *subnet, struct subnet_node *host)
{
	sim_of(subnet)->reregistrations++;
}

static inline bool sim_is_unplugged(struct subnet *subnet, const struct subnet_node *host)
{
	return host == sim_of(subnet)->unplugged;
}

static inline bool sim_carry(struct subnet *subnet, const struct subnet_node *from,
			     const struct subnet_node *to, const struct mad_packet *packet)
{
	return true;
}

static inline void sim_count_drop(struct subnet *subnet, const struct subnet_node *node)
{
	sim_of(subnet)->drops++;
}

static inline void sim_add_counters(struct subnet *subnet, const struct subnet_node *host,
				    struct link_counters *counters)
{
	for (int i = 0; i < LINK_COUNTER_COUNT; i++)
		counters->values[i] += sim_of(subnet)->counters.values[i];
}

static inline void sim_ignore_clearing(struct subnet *subnet, struct subnet_node *host,
				       uint32_t mask)
{
}

static inline struct subnet_node *sim_add_host(struct sim *sim)
{
	static const struct host_adapter adapter = {
		"host", .pkey_count = 32, .mtu = IBV_MTU_4096, .width = 2, .speed = 32, .rate = 1000
	};
	uint32_t number = sim->subnet.host_count;
	struct subnet_node *host = subnet_add_host(&sim->subnet, sim, 0x1000 + number,
						   (uint16_t)(SIM_FIRST_LID + number), &adapter);

	if (host)
		subnet_train_link(host->end);
	return host;
}

static inline struct sim *sim_create(uint32_t hosts)
{
	static const struct subnet_ops ops = { sim_ignore_port,	   sim_reregister, sim_is_unplugged,
					       sim_carry,	   sim_count_drop, sim_add_counters,
					       sim_ignore_clearing };
	struct sim *sim = calloc(1, sizeof(*sim));

	if (!sim || subnet_init(&sim->subnet, &ops, 1))
		abort();
	sim->subnet.now_ns = NS_PER_S;
	while (hosts--)
		sim_add_host(sim);
	subnet_run(&sim->subnet);
	return sim;
}

/* Stops at each deadline on the way. */
static inline void sim_pass(struct sim *sim, uint64_t duration_ns)
{
	uint64_t end_ns = sim->subnet.now_ns + duration_ns;

	do {
		subnet_run(&sim->subnet);
		sim->subnet.now_ns = min_u64(subnet_deadline_ns(&sim->subnet), end_ns);
	} while (sim->subnet.now_ns < end_ns);
	subnet_run(&sim->subnet);
}

static inline void probe_keep(struct mad_client *client, const struct mad_message *message)
{
	struct probe *probe = container_of(client, struct probe, client);

	probe->count++;
	probe->last = *message;
	probe->last.bytes = NULL;
	probe->start = (struct mad){ 0 };
	memcpy(&probe->start, message->bytes, min_u64(message->size, MAD_SIZE));
	mad_header_decode(&probe->header, &probe->start);
}

/* Probes may still be registered. */
static inline void sim_destroy(struct sim *sim)
{
	for (uint32_t i = 0; i < sim->subnet.host_count; i++) {
		list_for_each_safe(client, &sim->subnet.hosts[i]->clients, struct mad_client,
				   sibling) {
			if (client->deliver == probe_keep)
				client_unregister(client);
		}
	}
	subnet_destroy(&sim->subnet);
	free(sim);
}

/* @methods has a bit for each that it serves. */
static inline void probe_open(struct probe *probe, struct subnet_node *host, uint8_t mgmt_class,
			      uint64_t methods)
{
	const struct mad_registration registration = {
		.methods = { methods },
		.qpn = !mad_class_is_smp(mgmt_class),
		.mgmt_class = mgmt_class,
		.class_version = mgmt_class == CLASS_SA ? SA_CLASS_VERSION : 1,
		.rmpp_version = rmpp_data_offset(mgmt_class) ? RMPP_VERSION : 0,
	};

	*probe = (struct probe){ .client.deliver = probe_keep };
	if (client_register(&probe->client, host, &registration))
		abort();
}

/* A request of the probe's class. */
static inline struct mad probe_request(const struct probe *probe, uint8_t method,
				       uint16_t attribute, uint32_t modifier)
{
	static uint32_t last_tid;
	struct mad mad;

	mad_header_encode(&(struct mad_header){ MAD_BASE_VERSION,
						probe->client.registration.mgmt_class,
						probe->client.registration.class_version, method,
						.tid = ++last_tid, .attribute = attribute,
						.modifier = modifier },
			  &mad);
	return mad;
}

/* Returns whether anything came back at once. The request times out after a second. */
static inline bool probe_send(struct probe *probe, uint16_t lid, const struct mad *mad)
{
	const struct mad_message message = { .peer = { .lid = lid,
						       .qpn = probe->client.registration.qpn },
					     .bytes = mad->bytes,
					     .size = MAD_SIZE,
					     .timeout_ms = 1000 };
	uint32_t before = probe->count;

	client_send(&probe->client, &message);
	subnet_run(probe->client.node->subnet);
	return probe->count > before;
}
