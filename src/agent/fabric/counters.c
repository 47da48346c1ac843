#include "agent/fabric/counters.h"

#include <net/ethernet.h>
#include <string.h>

#include "agent/fabric/host.h"
#include "agent/fabric/process.h"
#include "wire/frame.h"

void counters_add_view(uint64_t sums[COUNTER_COUNT], const struct process *process,
		       const struct host *port)
{
	for (int i = 0; i < COUNTER_COUNT && process_has_port(process, port); i++)
		sums[i] += view_port_counter(process->view, port->spec.rail, i);
}

static void add_proxy(uint64_t sums[COUNTER_COUNT], const struct view_proxy *proxy)
{
	sums[COUNTER_FRAMES_SENT] += proxy->frames_sent;
	sums[COUNTER_WORDS_SENT] += proxy->words_sent;
	sums[COUNTER_FRAMES_RECEIVED] += proxy->frames_received;
	sums[COUNTER_WORDS_RECEIVED] += proxy->words_received;
	sums[COUNTER_MULTICASTS_RECEIVED] += proxy->multicasts_received;
}

void counters_add_proxies(struct fabric_status *status, const struct process_view *view)
{
	for (uint32_t i = 0; i < status->host_count; i++)
		add_proxy(status->hosts[i].counters, &view->proxies[i]);
}

void counters_retire(struct agent *agent, const struct process *process)
{
	for (uint32_t i = 0; i < agent->host_count; i++) {
		counters_add_view(agent->hosts[i]->counters, process, agent->hosts[i]);
		add_proxy(agent->hosts[i]->counters, &process->view->proxies[i]);
	}
}

/* Processes count from the GRH on. On Ethernet they count one in place of the IP header. */
static uint64_t data_words(const struct host *host, uint64_t words, uint64_t frames)
{
	size_t ip_size =
		IN6_IS_ADDR_V4MAPPED(&host->spec.address) ? IPV4_HEADER_SIZE : IPV6_HEADER_SIZE;

	if (!host->spec.is_ethernet)
		return words + frames * (LRH_SIZE / 4);
	return words - frames * (GRH_SIZE / 4) +
	       frames * (ETHER_HDR_LEN + ip_size + UDP_HEADER_SIZE) / 4;
}

/* A process may be between two of its additions, and a difference must not wrap then. */
static uint64_t excess(uint64_t whole, uint64_t part)
{
	return whole - min_u64(whole, part);
}

static struct port_counters convert(const struct host *host, const uint64_t sums[COUNTER_COUNT])
{
	uint64_t sent = sums[COUNTER_FRAMES_SENT], received = sums[COUNTER_FRAMES_RECEIVED];

	return (struct port_counters){ {
		[PORT_XMIT_DATA] = data_words(host, sums[COUNTER_WORDS_SENT], sent),
		[PORT_RCV_DATA] = data_words(host, sums[COUNTER_WORDS_RECEIVED], received),
		[PORT_XMIT_PACKETS] = sent,
		[PORT_RCV_PACKETS] = received,
		[PORT_UNICAST_XMIT_PACKETS] = excess(sent, sums[COUNTER_MULTICASTS_SENT]),
		[PORT_UNICAST_RCV_PACKETS] = excess(received, sums[COUNTER_MULTICASTS_RECEIVED]),
		[PORT_MULTICAST_XMIT_PACKETS] = sums[COUNTER_MULTICASTS_SENT],
		[PORT_MULTICAST_RCV_PACKETS] = sums[COUNTER_MULTICASTS_RECEIVED],
		[PORT_XMIT_DISCARDS] = sums[COUNTER_SEND_DROPS],
		[PORT_RCV_ERRORS] = sums[COUNTER_BAD_FRAMES],
		[PORT_LINK_DOWNED] = sums[COUNTER_LINK_DOWNS],
		[PORT_OUT_OF_BUFFER] = sums[COUNTER_MISSING_RECEIVES],
		[PORT_OUT_OF_SEQUENCE] = sums[COUNTER_SEQUENCE_GAPS],
		[PORT_DUPLICATE_REQUESTS] = sums[COUNTER_DUPLICATE_REQUESTS],
		[PORT_RNR_NAKS] = sums[COUNTER_RNR_NAKS],
		[PORT_SEQUENCE_NAKS] = sums[COUNTER_SEQUENCE_NAKS],
		[PORT_ACK_TIMEOUTS] = sums[COUNTER_ACK_TIMEOUTS],
		[PORT_FAILED_SENDS] = sums[COUNTER_FAILED_SENDS],
		[PORT_FLUSHED_SENDS] = sums[COUNTER_FLUSHED_SENDS],
		[PORT_FAILED_RECEIVES] = sums[COUNTER_FAILED_RECEIVES],
		[PORT_FLUSHED_RECEIVES] = sums[COUNTER_FLUSHED_RECEIVES],
	} };
}

struct traffic counters_traffic(const struct host *host, const uint64_t sums[COUNTER_COUNT])
{
	const struct port_counters port = convert(host, sums);

	return (struct traffic){ 4 * port.values[PORT_XMIT_DATA], 4 * port.values[PORT_RCV_DATA],
				 port.values[PORT_XMIT_PACKETS], port.values[PORT_RCV_PACKETS] };
}

void port_counters_read(const struct agent *agent, const struct host *host,
			struct port_counters *counters)
{
	uint64_t sums[COUNTER_COUNT];

	memcpy(sums, host->counters, sizeof(sums));
	list_for_each(process, &agent->processes, struct process, node) {
		counters_add_view(sums, process, host);
		add_proxy(sums, &process->view->proxies[host->index]);
	}
	*counters = convert(host, sums);
	for (int i = 0; i < PORT_COUNTER_COUNT; i++)
		counters->values[i] = excess(counters->values[i], host->cleared.values[i]);
}

void port_counters_clear(struct agent *agent, struct host *host, uint64_t mask)
{
	struct port_counters counters;

	port_counters_read(agent, host, &counters);
	for (int i = 0; i < PORT_COUNTER_COUNT; i++) {
		if (mask >> i & 1)
			host->cleared.values[i] += counters.values[i];
	}
	host_save(agent, host);
}

static uint32_t mad_words(const struct host *host)
{
	const struct packet packet = mad_packet(0);

	return frame_tally(&packet, host->spec.is_ethernet).words;
}

void port_counters_add_mad(struct host *from, struct host *to)
{
	if (from) {
		from->counters[COUNTER_FRAMES_SENT]++;
		from->counters[COUNTER_WORDS_SENT] += mad_words(from);
	}
	if (to) {
		to->counters[COUNTER_FRAMES_RECEIVED]++;
		to->counters[COUNTER_WORDS_RECEIVED] += mad_words(to);
	}
}
