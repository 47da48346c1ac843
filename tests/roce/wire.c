/* What only the UDP link has. It runs with --udp, and some cases play a peer on a bare socket. */
#include <netinet/udp.h>
#include <sys/socket.h>

#include "harness.h"

#undef GRH_SIZE
#include "wire/bth.h"
#include "wire/roce.h"

#define SENDERS 8
#define FAR 1
#define STRANGER 2

/* Linux doubles this, its usual net.core.rmem_default. */
#define SMALL_BUFFER (212992 / 2)

static union ibv_gid gid_of(unsigned int number)
{
	union ibv_gid gid = { .raw = { [10] = 0xff, [11] = 0xff } };
	const struct in_addr address = roce_address(number);

	memcpy(gid.raw + 12, &address, sizeof(address));
	return gid;
}

static int adapters_socket(void)
{
	for (int fd = 0; fd < 1024; fd++) {
		struct sockaddr_in address = { 0 };

		if (!getsockname(fd, (struct sockaddr *)&address,
				 &(socklen_t){ sizeof(address) }) &&
		    address.sin_family == AF_INET && address.sin_port == htons(ROCE_PORT))
			return fd;
	}
	return -1;
}

static void set_option(int fd, int level, int name, int value)
{
	assert_return_code(setsockopt(fd, level, name, &value, sizeof(value)), errno);
}

/* Packets of one size, for one datagram from a bare socket. */
struct forgery {
	unsigned int source;
	struct packet packets[2];
	size_t count;
	bool spoils_icrc;
};

/* Each payload is the pattern 1. */
static void forge(const struct endpoint *to, const struct forgery *forgery)
{
	struct sockaddr_in address = { AF_INET, .sin_addr = roce_address(forgery->source) };
	size_t size = bth_packet_size(&forgery->packets[0]);
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	uint8_t bytes[2 * BTH_MAX_PACKET_SIZE];
	struct envelope envelope = { 0 };

	assert_return_code(bind(fd, (struct sockaddr *)&address, sizeof(address)), errno);
	getsockname(fd, (struct sockaddr *)&address, &(socklen_t){ sizeof(address) });
	envelope.source_port = ntohs(address.sin_port);
	memcpy(envelope.ip.sgid, gid_of(forgery->source).raw, GID_SIZE);
	memcpy(envelope.ip.dgid, to->self.gid.raw, GID_SIZE);
	for (size_t i = 0; i < forgery->count; i++) {
		const struct packet *packet = &forgery->packets[i];

		pattern_fill(bth_encode(bytes + i * size, packet), packet->length, 1);
		roce_seal(&envelope, bytes + i * size, size);
	}
	bytes[size - ICRC_SIZE - 1] ^= forgery->spoils_icrc;
	if (forgery->count > 1)
		set_option(fd, SOL_UDP, UDP_SEGMENT, (int)size);
	address.sin_port = htons(ROCE_PORT);
	memcpy(&address.sin_addr, to->self.gid.raw + 12, sizeof(address.sin_addr));
	assert_return_code(sendto(fd, bytes, forgery->count * size, 0, (struct sockaddr *)&address,
				  sizeof(address)),
			   errno);
	close(fd);
}

static struct packet datagram_for(const struct endpoint *e)
{
	return (struct packet){ .opcode = SERVICE_UD | OP_SEND_ONLY,
				.pkey = DEFAULT_PKEY,
				.dest_qpn = e->self.qpn,
				.length = 100,
				.src_qpn = 77,
				.qkey = QKEY };
}

static struct packet write_for(const struct endpoint *e, uint32_t offset, uint32_t length)
{
	return (struct packet){ .opcode = SERVICE_RC | OP_WRITE_ONLY,
				.pkey = DEFAULT_PKEY,
				.dest_qpn = e->self.qpn,
				.psn = e->remote.psn,
				.length = length,
				.rkey = e->self.rkey,
				.dma_length = length,
				.va = e->self.addr + offset };
}

static void only_sound_packets_from_the_peers_address_count(void **state)
{
	struct endpoint *a = open_pair();

	forge(a, &(struct forgery){ STRANGER, { write_for(a, 0, 64) }, 1, false });
	forge(a, &(struct forgery){ FAR, { write_for(a, 64, 64) }, 1, true });
	forge(a, &(struct forgery){ FAR, { write_for(a, 128, 64) }, 1, false });
	wait_until(load_word(a->buf + 184));
	assert_zeros(a->buf, 128);
	assert_pattern(a->buf + 128, 64, 1);
}

static void a_packet_longer_than_the_path_mtu_is_refused(void **state)
{
	struct endpoint *a = open_pair(.mtu = IBV_MTU_256);

	forge(a, &(struct forgery){ FAR, { write_for(a, 0, 512) }, 1, false });
	expect_event(a, IBV_EVENT_QP_REQ_ERR);
	assert_zeros(a->buf, 512);
}

static void after_a_loss_a_departing_qp_repeats_its_last_ack(void **state)
{
	struct sockaddr_in address = { AF_INET, htons(ROCE_PORT),
				       .sin_addr = roce_address(STRANGER) };
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	struct endpoint *a = open_local();
	uint8_t bytes[BTH_MAX_PACKET_SIZE];
	struct packet request, ack;

	assert_return_code(bind(fd, (struct sockaddr *)&address, sizeof(address)), errno);
	a->remote = (struct address){ .gid = gid_of(STRANGER), .qpn = 77, .psn = 5 };
	advance_qp(a, IBV_QPS_RTS);
	/* The second is a duplicate, and so a sign of loss. Only the first asks for an ACK. */
	request = write_for(a, 0, 64);
	request.flags = PACKET_WANTS_ACK;
	forge(a, &(struct forgery){ STRANGER, { request, write_for(a, 0, 64) }, 2, false });
	assert_true(readable_within(fd, PATIENCE_MS));
	assert_quiet(a);
	while (recv(fd, bytes, sizeof(bytes), MSG_DONTWAIT) > 0)
		continue;
	destroy_qp(a);
	assert_true(readable_within(fd, PATIENCE_MS));
	assert_non_null(bth_decode(&ack, bytes, (size_t)read(fd, bytes, sizeof(bytes))));
	assert_int_equal(ack.opcode, SERVICE_RC | OP_ACKNOWLEDGE);
	assert_int_equal(ack.psn, 5);
	close(fd);
}

static void a_batch_for_two_processes_reaches_both(void **state)
{
	struct endpoint *ends[] = { open_peer(.type = IBV_QPT_UD), open_peer(.type = IBV_QPT_UD) };
	struct grh grh;

	connect_pair(ends[0], ends[1]);
	for (size_t i = 0; i < ARRAY_SIZE(ends); i++)
		post_recv(ends[i], .length = KIB);
	forge(ends[0],
	      &(struct forgery){
		      STRANGER, { datagram_for(ends[0]), datagram_for(ends[1]) }, 2, false });
	for (size_t i = 0; i < ARRAY_SIZE(ends); i++) {
		assert_int_equal(expect_recv(ends[i], 0, IBV_WC_SUCCESS).src_qp, 77);
		assert_pattern(ends[i]->buf + GRH_SIZE, 100, 1);
		assert_true(roce_decode_grh(&grh, ends[i]->buf));
		assert_memory_equal(grh.sgid, gid_of(STRANGER).raw, GID_SIZE);
	}
}

static void a_datagram_can_be_answered(void **state)
{
	struct endpoint *a = open_pair(.type = IBV_QPT_UD);
	struct ibv_wc wc;

	post_recv(a, .length = KIB);
	complete_send(a->other, IBV_WR_SEND, .length = 8);
	wc = expect_recv(a, 0, IBV_WC_SUCCESS);
	assert_int_equal(wc.wc_flags, IBV_WC_GRH);
	assert_int_equal(a->buf[20], 0x45);
	assert_int_equal(ibv_destroy_ah(a->ah), 0);
	assert_refused(ibv_create_ah_from_wc(a->pd, &wc, &(struct ibv_grh){ 0 }, PORT),
		       EPROTONOSUPPORT);
	a->ah = ibv_create_ah_from_wc(a->pd, &wc, (struct ibv_grh *)a->buf, PORT);
	assert_non_null(a->ah);
	assert_delivers(a, a->other);
}

static void what_ethernet_lacks_is_refused(void **state)
{
	struct endpoint *a = open_pair(.type = IBV_QPT_UD);
	struct ibv_ah_attr path = path_to_remote(a);

	path.grh.sgid_index = 0;
	assert_refused(ibv_create_ah(a->pd, &path), EINVAL);
	path.grh.sgid_index = 2;
	assert_refused(ibv_create_ah(a->pd, &path), EINVAL);
	path.is_global = 0;
	assert_refused(ibv_create_ah(a->pd, &path), EINVAL);
}

static void keys_have_no_pattern(void **state)
{
	uint32_t first = open_local()->self.rkey, differences = 0;

	for (int i = 0; i < 8; i++)
		differences |= first ^ open_peer()->self.rkey;
	/* Each bit stays the same with a chance of 1 in 256. */
	assert_in_range(__builtin_popcount(differences), 24, 32);
}

/* Without UDP checksums, the kernel refuses to segment. */
static void packets_go_singly_where_batches_cannot(void **state)
{
	struct endpoint *a = open_pair(.retry_cnt = 0);

	set_option(adapters_socket(), SOL_SOCKET, SO_NO_CHECK, 1);
	pattern_fill(a->buf, 60000, 1);
	complete_send(a, IBV_WR_RDMA_WRITE, .length = 60000);
	assert_pattern(a->other->buf, 60000, 1);
}

static void stream(struct endpoint *e, void *offset)
{
	for (int i = 0; i < 8; i++)
		post_send(e, IBV_WR_RDMA_WRITE, .length = MIB, .remote_offset = *(size_t *)offset);
	for (int i = 0; i < 8; i++)
		expect_send(e, 0, IBV_WC_SUCCESS);
}

static void eight_senders_share_a_small_socket_buffer(void **state)
{
	struct endpoint *receiver = open_local(.size = SENDERS * MIB), *senders[SENDERS];

	set_option(adapters_socket(), SOL_SOCKET, SO_RCVBUF, SMALL_BUFFER);
	for (size_t i = 0; i < SENDERS; i++) {
		senders[i] = connect_pair(open_peer(), open_sibling(receiver));
		pattern_fill(senders[i]->buf, MIB, i);
	}
	for (size_t i = 0; i < SENDERS; i++)
		start_in(senders[i], stream, &(size_t){ i * MIB }, sizeof(size_t));
	for (size_t i = 0; i < SENDERS; i++) {
		finish_in(senders[i], &(size_t){ 0 }, sizeof(size_t));
		assert_pattern(receiver->buf + i * MIB, MIB, i);
	}
}

static void many_qps_read_into_a_small_socket_buffer(void **state)
{
	struct endpoint *a = open_pair(.size = 16 * MIB, .cq_depth = 256);
	const size_t part = 16 * MIB / 64;

	set_option(adapters_socket(), SOL_SOCKET, SO_RCVBUF, SMALL_BUFFER);
	pattern_fill(a->other->buf, 16 * MIB, 1);
	for (size_t offset = 0; offset < 16 * MIB; offset += part)
		post_send(add_connection(a), IBV_WR_RDMA_READ, .offset = offset, .length = part,
			  .remote_offset = offset);
	for (int i = 0; i < 64; i++)
		assert_int_equal(wait_cq(a->send_cq).status, IBV_WC_SUCCESS);
	assert_pattern(a->buf, 16 * MIB, 1);
}

static void a_stalled_peer_holds_up_no_other(void **state)
{
	struct endpoint *a = open_pair(.timeout = 0);
	struct endpoint *other = connect_pair(open_local(), open_peer());

	pattern_fill(a->buf, MIB, 1);
	peer_stop(a->other->peer);
	post_send(a, IBV_WR_RDMA_WRITE, .length = MIB);
	complete_send(other, IBV_WR_RDMA_WRITE, .length = MIB);
	peer_continue(a->other->peer);
	expect_send(a, 0, IBV_WC_SUCCESS);
	assert_pattern(a->other->buf, MIB, 1);
}

#define ROUNDS 500

/* Answers at once, which makes the adapter hold its ACKs back, and dies at the last message. */
static void echo_and_die(struct endpoint *e, void *unused)
{
	for (int round = 1;; round++) {
		expect_recv(e, 0, IBV_WC_SUCCESS);
		if (round == ROUNDS)
			_exit(0);
		post_recv(e, .length = 8);
		complete_send(e, IBV_WR_SEND, .length = 8);
	}
}

static void a_receiver_that_dies_has_still_acknowledged(void **state)
{
	struct endpoint *a = open_pair();

	post_recv(a->other, .length = 8);
	start_in(a->other, echo_and_die, NULL, 0);
	for (int round = 1; round <= ROUNDS; round++) {
		post_recv(a, .length = 8);
		complete_send(a, IBV_WR_SEND, .length = 8);
		if (round < ROUNDS)
			expect_recv(a, 0, IBV_WC_SUCCESS);
	}
	peer_join(a->other->peer);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE(only_sound_packets_from_the_peers_address_count),
		CASE(a_packet_longer_than_the_path_mtu_is_refused),
		CASE(after_a_loss_a_departing_qp_repeats_its_last_ack),
		CASE(a_batch_for_two_processes_reaches_both),
		CASE(a_datagram_can_be_answered),
		CASE(what_ethernet_lacks_is_refused),
		CASE(keys_have_no_pattern),
		CASE(a_stalled_peer_holds_up_no_other),
		CASE(a_receiver_that_dies_has_still_acknowledged),
		/* The socket's options may outlast a case. */
		CASE(eight_senders_share_a_small_socket_buffer),
		CASE(many_qps_read_into_a_small_socket_buffer),
		CASE(packets_go_singly_where_batches_cannot),
	};

	return RUN_CASES(cases, argc, argv);
}
