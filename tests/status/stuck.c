/* Programs that are stuck in each way, and what `verbena status` and the counters say of them. */
#include <stdio.h>

#include "../lib/fabric_mapping.h"
#include "control/shared/status_table.h"
#undef REMOTE_ACCESS
#include "rdma.h"

#define MANY_QPS 100000

/* What a shell command prints, without its last newline. It lasts until the next call. */
PRINTF_LIKE(1, 2) static const char *output_of(const char *format, ...)
{
	static char output[64 * KIB];
	char command[KIB];
	va_list arguments;
	size_t length;
	FILE *pipe;

	va_start(arguments, format);
	vsnprintf(command, sizeof(command), format, arguments);
	va_end(arguments);
	pipe = popen(command, "r"); /* NOLINT(cert-env33-c) */
	assert_non_null(pipe);
	length = fread(output, 1, sizeof(output) - 1, pipe);
	assert_int_equal(pclose(pipe), 0);
	output[length - !!length] = '\0';
	return output;
}

static const char *query(pid_t pid, const char *filter)
{
	return output_of("\"$VERBENA\" status --json --pid %d | jq -cr '%s'", pid, filter);
}

static pid_t pid_of(const struct endpoint *e)
{
	return e->peer ? e->peer->pid : getpid();
}

/* @ids are all the problems of the process, in order. */
static void expect_problems(pid_t pid, const char *ids)
{
	uint64_t deadline_ns = patience_deadline();
	const char *found;

	while (strcmp(found = query(pid, "[.problems[].id] | join(\" \")"), ids) != 0 &&
	       clock_now_ns() < deadline_ns)
		sleep_ms(1);
	assert_string_equal(found, ids);
}

static void assert_says(const char *words)
{
	const char *text = output_of("\"$VERBENA\" status");

	if (!strstr(text, words))
		fail_msg("no '%s' in:\n%s", words, text);
}

static uint64_t hw_counter(const char *name)
{
	return strtoull(output_of("cat /sys/class/infiniband/*/ports/1/hw_counters/%s", name), NULL,
			10);
}

static void a_working_pair_is_described(void **state)
{
	struct endpoint *a = open_pair(.send_depth = 10, .recv_depth = 20), *b = a->other;
	char expected[KIB];

	assert_delivers(a, b);
	for (int i = 0; i < 3; i++)
		post_recv(a, .length = 8);
	post_send(a, IBV_WR_RDMA_WRITE, .length = 8, .unsignaled = true);
	snprintf(expected, sizeof(expected), "[%u,\"RC\",\"RTS\",%u,%d,10,0,1,20,3]", a->self.qpn,
		 b->self.qpn, pid_of(b));
	wait_until(!strcmp(expected, query(getpid(), ".qps[] | [.qpn, .type, .state, .peer.qpn, "
						     ".peer.pid, .send.depth, .send.outstanding, "
						     ".send.unsignaled, .receive.depth, "
						     ".receive.posted]")));
	assert_says("RC        RTS    0/10         3/20");
	assert_says("Nothing is held up");

	close_endpoint(b);
	destroy_qp(a);
	assert_string_equal(query(getpid(), "[.qps, (.cqs | length)]"), "[[],2]");
}

static void a_stopped_peer_is_named_and_still_described(void **state)
{
	struct endpoint *a = open_pair(), *b = a->other;

	post_recv(b, .length = 8);
	post_recv(b, .length = 8);
	peer_stop(b->peer);
	post_send(a, IBV_WR_SEND, .length = 8);
	expect_problems(getpid(), "peer-stopped");
	expect_problems(pid_of(b), "process-stopped");
	assert_string_equal(query(getpid(), ".qps[0].send.outstanding"), "1");
	assert_string_equal(query(pid_of(b), "[.processes[0].stopped, .qps[0].receive.posted]"),
			    "[true,2]");

	peer_continue(b->peer);
	expect_send(a, 0, IBV_WC_SUCCESS);
	expect_problems(getpid(), "");
	expect_problems(pid_of(b), "cq-not-polled");
}

static void a_peer_that_has_gone_is_missed(void **state)
{
	struct endpoint *a = open_pair(.timeout = 8, .retry_cnt = 2), *b = a->other;
	uint64_t timeouts = hw_counter("local_ack_timeout_err");
	uint64_t errors = hw_counter("req_cqe_error"), flushes = hw_counter("resp_cqe_flush_error");

	destroy_qp(b);
	assert_says("has destroyed");
	peer_kill(b->peer);
	wait_until(strstr(query(getpid(), ".problems[].text"), "the peer has ended"));

	post_recv(a, .length = 8);
	post_send(a, IBV_WR_SEND, .length = 8);
	expect_send(a, 0, IBV_WC_RETRY_EXC_ERR);
	expect_recv(a, 0, IBV_WC_WR_FLUSH_ERR);
	expect_problems(getpid(), "qp-failed");
	assert_says("is in ERR, since a request completed with RETRY_EXC_ERR");
	assert_int_equal(hw_counter("local_ack_timeout_err") - timeouts, 3);
	assert_int_equal(hw_counter("req_cqe_error") - errors, 1);
	assert_int_equal(hw_counter("resp_cqe_flush_error") - flushes, 1);
}

static void a_missing_receive_is_found(void **state)
{
	struct endpoint *a = open_pair(.srq = *state != NULL, .min_rnr_timer = 20), *b = a->other;
	uint64_t missing = hw_counter("out_of_buffer"), naks = hw_counter("rnr_nak_retry_err");

	assert_delivers(a, b);
	post_send(a, IBV_WR_SEND, .length = 8);
	expect_problems(getpid(), "peer-no-receive");
	assert_true(hw_counter("out_of_buffer") > missing);
	assert_true(hw_counter("rnr_nak_retry_err") > naks);

	post_recv(b, .length = 8);
	post_recv(b, .length = 8);
	expect_send(a, 0, IBV_WC_SUCCESS);
	expect_problems(getpid(), "");
	assert_string_equal(query(pid_of(b), "[.qps[0].receive.posted, .srqs[].posted]"),
			    *state ? "[1,1]" : "[1]");
}

static void the_peers_state_is_given(void **state)
{
	struct endpoint *a = open_local(), *b = open_peer();

	introduce(a, b);
	advance_qp(a, IBV_QPS_RTS);
	advance_qp(b, IBV_QPS_INIT);
	expect_problems(getpid(), "peer-not-ready");
	assert_says("which is still in INIT");
	advance_qp(b, IBV_QPS_RTR);
	expect_problems(getpid(), "");
	set_state(b, IBV_QPS_ERR);
	expect_problems(getpid(), "peer-failed");
}

static void a_wrong_address_is_found(void **state)
{
	struct endpoint *a = open_local(), *b = open_peer();

	introduce(a, b);
	a->remote.lid++;
	b->remote.qpn = b->self.qpn;
	advance_qp(a, IBV_QPS_RTS);
	advance_qp(b, IBV_QPS_RTS);
	expect_problems(getpid(), "peer-mismatch");
	assert_says("sends to LID 3, but");

	set_state(a, IBV_QPS_RESET);
	a->remote.lid--;
	advance_qp(a, IBV_QPS_RTS);
	assert_says("but that one is connected to qp");
}

static void an_unanswered_request_is_found(void **state)
{
	struct endpoint *a = open_local(.timeout = 0), *b = open_peer();
	uint64_t duplicates = hw_counter("duplicate_request");

	introduce(a, b);
	b->remote.psn += 5;
	advance_qp(a, IBV_QPS_RTS);
	advance_qp(b, IBV_QPS_RTS);
	post_send(a, IBV_WR_RDMA_READ, .length = 8);
	expect_problems(getpid(), "no-answer");
	wait_until(hw_counter("duplicate_request") == duplicates + 1);
}

/* Either side may be the one that is left waiting. */
static void the_fence_of_ucx_is_explained(void **state)
{
	struct endpoint *a = open_pair();
	const char *filter = "any(.problems[].text; contains(\"UCX_FENCE_MODE=weak\"))";

	a->remote = (struct address){ .rkey = 0xff };
	post_send(a, IBV_WR_RDMA_READ, .length = 8);
	expect_send(a, 0, IBV_WC_REM_ACCESS_ERR);
	assert_string_equal(query(getpid(), filter), "true");
	wait_until(!strcmp(query(pid_of(a->other), filter), "true"));
}

static void a_drained_queue_is_found(void **state)
{
	struct endpoint *a = open_pair();

	set_state(a, IBV_QPS_SQD);
	post_send(a, IBV_WR_RDMA_WRITE, .length = 8);
	expect_problems(getpid(), "sq-drained");
}

static void a_full_send_queue_is_found(void **state)
{
	struct endpoint *a = open_pair(.send_depth = 4);

	for (int i = 0; i < 4; i++)
		post_send(a, IBV_WR_RDMA_WRITE, .length = 8);
	assert_int_equal(try_send(a, IBV_WR_RDMA_WRITE, .length = 8), ENOMEM);
	expect_problems(getpid(), "sq-full cq-not-polled");

	for (int i = 0; i < 4; i++)
		expect_send(a, 0, IBV_WC_SUCCESS);
	expect_problems(getpid(), "");
	for (int i = 0; i < 4; i++)
		post_send(a, IBV_WR_RDMA_WRITE, .length = 8, .unsignaled = true);
	expect_problems(getpid(), "sq-unsignaled");
}

static void a_cq_that_gives_no_event_is_found(void **state)
{
	struct endpoint *a = open_pair(.channel = true);

	post_send(a, IBV_WR_RDMA_WRITE, .length = 8);
	expect_problems(getpid(), "cq-not-armed");
	arm_cq(a->send_cq, false);
	expect_problems(getpid(), "cq-not-drained");
	post_send(a, IBV_WR_RDMA_WRITE, .length = 8);
	expect_problems(getpid(), "cq-event-untaken");

	take_cq_event(a->channel);
	expect_send(a, 0, IBV_WC_SUCCESS);
	expect_send(a, 0, IBV_WC_SUCCESS);
	expect_problems(getpid(), "cq-not-armed");
	arm_cq(a->send_cq, false);
	expect_problems(getpid(), "");
}

static void an_overrun_is_found(void **state)
{
	struct endpoint *a = open_pair(.cq_depth = 1);

	post_send(a, IBV_WR_RDMA_WRITE, .length = 8);
	post_send(a, IBV_WR_RDMA_WRITE, .length = 8);
	expect_problems(getpid(), "cq-overrun qp-failed");
}

static void a_lost_datagram_is_found(void **state)
{
	struct endpoint *a = open_pair(.type = IBV_QPT_UD), *b = a->other;

	complete_send(a, IBV_WR_SEND, .length = 8);
	expect_problems(pid_of(b), "no-receive");
	complete_send(a, IBV_WR_SEND, .length = 8, .qkey = 5);
	expect_problems(pid_of(b), "wrong-qkey");
	assert_delivers(a, b);
	expect_problems(pid_of(b), "");
}

static void each_step_of_a_connection_is_named(void **state)
{
	struct cm_link link = { .listener = listen_at(RDMA_PS_TCP, ip("127.0.0.1", 0), 8) };

	link.client = dial(ip("127.0.0.1", port_of(link.listener)));
	expect_problems(getpid(), "request-untaken connecting");
	link.server = expect_cm(link.listener, CONNECT_REQUEST).event.id;
	expect_problems(getpid(), "request-unanswered connecting");
	assert_int_equal(rdma_migrate_id(link.server, rdma_create_event_channel()), 0);
	assert_int_equal(rdma_accept(link.server, fresh_param()), 0);
	expect_problems(getpid(), "reply-untaken connecting");
	confirm(link.client);
	expect_problems(getpid(), "");
	assert_int_equal(rdma_disconnect(link.client), 0);
	expect_problems(getpid(), "disconnect-unanswered");
	close_link(&link);
}

static void create_many_qps(struct endpoint *e, void *argument)
{
	struct ibv_qp_attr init = qp_attributes(e, IBV_QPS_INIT),
			   error = { .qp_state = IBV_QPS_ERR };

	for (int i = 1; i < MANY_QPS; i++) {
		struct ibv_qp_init_attr attr = qp_init_attributes(e);
		struct ibv_qp *qp = ibv_create_qp(e->pd, &attr);

		assert_non_null(qp);
		if (i % 2) {
			assert_int_equal(
				ibv_modify_qp(qp, &init, required_mask(IBV_QPT_RC, IBV_QPS_INIT)),
				0);
			assert_int_equal(ibv_modify_qp(qp, &error, IBV_QP_STATE), 0);
		}
	}
}

static void many_qps_are_folded(void **state)
{
	struct endpoint *e = open_peer(.send_depth = 1, .recv_depth = 1);

	run_in(e, create_many_qps, NULL, 0);
	assert_says(" +49999 ");
	assert_says("(and 49999 more like it) [qp-failed]");
	assert_in_range(strtol(output_of("\"$VERBENA\" status | wc -l"), NULL, 10), 10, 80);
	assert_string_equal(output_of("\"$VERBENA\" status --all | grep -c ' RC '"), "100000");
	assert_string_equal(output_of("\"$VERBENA\" status --json | grep -c '\"type\": \"RC\"'"),
			    "100000");
	peer_kill(e->peer);
}

static struct status_table *own_status_table(void)
{
	return &((struct process_memory *)fabric_mapping(sizeof(struct process_memory)))->stats;
}

/* Small values get further than others, so each byte is one as often as not. */
static void scribble_over(void *memory, size_t size, uint64_t *seed)
{
	for (uint8_t *byte = memory; size--; byte++)
		*byte = (uint8_t)(random_next(seed) % 2 ? random_next(seed) :
							  random_next(seed) % 8);
}

static void scribble(struct endpoint *e, void *argument)
{
	struct status_table *stats = own_status_table();
	uint64_t seed = harness_options.seed;

	stats->extent = (struct status_extent){ 2000, 200, UINT32_MAX };
	scribble_over(stats->qps, 2000 * sizeof(*stats->qps), &seed);
	scribble_over(stats->cqs, 200 * sizeof(*stats->cqs), &seed);
	scribble_over(stats->srqs, 200 * sizeof(*stats->srqs), &seed);
	for (int i = 0; i < 2000; i += 2)
		stats->qps[i].peer_qpn = e->self.qpn + random_next(&seed) % 2000;
}

static void garbage_in_a_status_table_does_no_harm(void **state)
{
	struct endpoint *a = open_pair(), *b = a->other;

	run_in(b, scribble, NULL, 0);
	assert_string_equal(query(pid_of(b), ".qps | length > 1900"), "true");
	assert_string_equal(query(getpid(), ".qps[].state"), "RTS");
	assert_string_equal(output_of("\"$VERBENA\" status --all | tr -d '\\n -~' | wc -c"), "0");
	assert_says("more rows: use --all");
	assert_delivers(a, b);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE(a_working_pair_is_described),
		CASE(a_stopped_peer_is_named_and_still_described),
		CASE(a_peer_that_has_gone_is_missed),
		CASE(a_missing_receive_is_found),
		CASE_WITH(a_missing_receive_is_found, "srq", ""),
		CASE(the_peers_state_is_given),
		CASE(a_wrong_address_is_found),
		CASE(an_unanswered_request_is_found),
		CASE(the_fence_of_ucx_is_explained),
		CASE(a_drained_queue_is_found),
		CASE(a_full_send_queue_is_found),
		CASE(a_cq_that_gives_no_event_is_found),
		CASE(an_overrun_is_found),
		CASE(a_lost_datagram_is_found),
		CASE(many_qps_are_folded),
		CASE(garbage_in_a_status_table_does_no_harm),
		CASE(each_step_of_a_connection_is_named),
	};

	return RUN_CASES(cases, argc, argv);
}
