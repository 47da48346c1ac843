/* A port's counters, as hardware keeps them. The agent makes them from its processes' views. */
#pragma once

#include "base/util.h"

/*
 * X(CONSTANT, file in ports/1, bits). Those in counters/ are the performance agent's, and stop at
 * their largest value. Those in hw_counters/ have the names and meanings of ConnectX adapters.
 */
#define PORT_COUNTERS(X)                                                              \
	X(XMIT_DATA, "counters/port_xmit_data", 64)                                   \
	X(RCV_DATA, "counters/port_rcv_data", 64)                                     \
	X(XMIT_PACKETS, "counters/port_xmit_packets", 64)                             \
	X(RCV_PACKETS, "counters/port_rcv_packets", 64)                               \
	X(UNICAST_XMIT_PACKETS, "counters/unicast_xmit_packets", 64)                  \
	X(UNICAST_RCV_PACKETS, "counters/unicast_rcv_packets", 64)                    \
	X(MULTICAST_XMIT_PACKETS, "counters/multicast_xmit_packets", 64)              \
	X(MULTICAST_RCV_PACKETS, "counters/multicast_rcv_packets", 64)                \
	X(XMIT_DISCARDS, "counters/port_xmit_discards", 16)                           \
	X(RCV_ERRORS, "counters/port_rcv_errors", 16)                                 \
	X(LINK_DOWNED, "counters/link_downed", 8)                                     \
	X(SYMBOL_ERRORS, "counters/symbol_error", 16)                                 \
	X(LINK_ERROR_RECOVERIES, "counters/link_error_recovery", 8)                   \
	X(RCV_REMOTE_PHYSICAL_ERRORS, "counters/port_rcv_remote_physical_errors", 16) \
	X(RCV_SWITCH_RELAY_ERRORS, "counters/port_rcv_switch_relay_errors", 16)       \
	X(XMIT_CONSTRAINT_ERRORS, "counters/port_xmit_constraint_errors", 8)          \
	X(RCV_CONSTRAINT_ERRORS, "counters/port_rcv_constraint_errors", 8)            \
	X(LOCAL_LINK_INTEGRITY_ERRORS, "counters/local_link_integrity_errors", 4)     \
	X(EXCESSIVE_BUFFER_OVERRUNS, "counters/excessive_buffer_overrun_errors", 4)   \
	X(VL15_DROPPED, "counters/VL15_dropped", 16)                                  \
	X(XMIT_WAIT, "counters/port_xmit_wait", 32)                                   \
	X(OUT_OF_BUFFER, "hw_counters/out_of_buffer", 64)                             \
	X(OUT_OF_SEQUENCE, "hw_counters/out_of_sequence", 64)                         \
	X(DUPLICATE_REQUESTS, "hw_counters/duplicate_request", 64)                    \
	X(RNR_NAKS, "hw_counters/rnr_nak_retry_err", 64)                              \
	X(SEQUENCE_NAKS, "hw_counters/packet_seq_err", 64)                            \
	X(ACK_TIMEOUTS, "hw_counters/local_ack_timeout_err", 64)                      \
	X(FAILED_SENDS, "hw_counters/req_cqe_error", 64)                              \
	X(FLUSHED_SENDS, "hw_counters/req_cqe_flush_error", 64)                       \
	X(FAILED_RECEIVES, "hw_counters/resp_cqe_error", 64)                          \
	X(FLUSHED_RECEIVES, "hw_counters/resp_cqe_flush_error", 64)

enum port_counter {
#define X(constant, file, bits) PORT_##constant,
	PORT_COUNTERS(X)
#undef X
	PORT_COUNTER_COUNT
};

/* In 64 bits each. Data is in words of four bytes, from each LRH up to and with the ICRC. */
struct port_counters {
	uint64_t values[PORT_COUNTER_COUNT];
};

static inline const char *port_counter_file(enum port_counter counter)
{
	static const char *const files[] = {
#define X(constant, file, bits) file,
		PORT_COUNTERS(X)
#undef X
	};

	return files[counter];
}

/* What the counter shows, in as many bits as it has on hardware. */
static inline uint64_t port_counter_shown(const struct port_counters *counters,
					  enum port_counter counter)
{
	static const uint8_t widths[] = {
#define X(constant, file, bits) bits,
		PORT_COUNTERS(X)
#undef X
	};

	return min_u64(counters->values[counter], UINT64_MAX >> (64 - widths[counter]));
}
