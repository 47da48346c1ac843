/* The checker's rules over UDP, where only the responder can tell why a request gets no answer. */
#include "scenario.h"

/* Eight tries take half a second. */
static struct endpoint *introduced(void)
{
	struct endpoint *a = open_local(.timeout = 14);

	introduce(a, open_peer());
	return a;
}

static void write_word(struct endpoint *a, bool wrong)
{
	post_send(a, IBV_WR_RDMA_WRITE, .length = 8);
	sent_unless(wrong, RETRY_EXC_ERR, a);
}

static void connect_and_write(struct endpoint *a, bool wrong)
{
	advance_qp(a, IBV_QPS_RTS);
	advance_qp(a->other, IBV_QPS_RTS);
	write_word(a, wrong);
}

static void peer_expects_an_earlier_psn(bool wrong)
{
	struct endpoint *a = introduced();

	a->other->remote.psn -= wrong ? 100 : 0;
	connect_and_write(a, wrong);
}

static void peer_expects_a_later_psn(bool wrong)
{
	struct endpoint *a = introduced();

	a->other->remote.psn += wrong ? 100 : 0;
	connect_and_write(a, wrong);
}

static void qp_number_of_nobody(bool wrong)
{
	struct endpoint *a = introduced();

	a->remote.qpn ^= wrong ? 0x800000 : 0;
	connect_and_write(a, wrong);
}

static void peer_answers_another_qp(bool wrong)
{
	struct endpoint *a = introduced();

	a->other->remote.qpn += wrong ? 0x1000 : 0;
	connect_and_write(a, wrong);
}

/* A peer that is late, but within the retries, is no mistake. */
static void peer_stays_in_init(bool wrong)
{
	struct endpoint *a = open_local(.timeout = wrong ? 14 : 17);

	introduce(a, open_peer());
	advance_qp(a, IBV_QPS_RTS);
	advance_qp(a->other, IBV_QPS_INIT);
	post_send(a, IBV_WR_RDMA_WRITE, .length = 8);
	if (!wrong) {
		sleep_ms(QUIET_MS);
		advance_qp(a->other, IBV_QPS_RTR);
	}
	sent_unless(wrong, RETRY_EXC_ERR, a);
}

/* What comes for a connection that has worked is only late, however often it comes. */
static void retries_after_the_peers_end(bool is_reset)
{
	struct endpoint *a = warm_up(open_pair(.timeout = 14));

	if (is_reset)
		set_state(a->other, IBV_QPS_RESET);
	else
		destroy_qp(a->other);
	write_word(a, true);
}

static void retries_to_a_reset_qp(bool unused)
{
	retries_after_the_peers_end(true);
}

static void retries_to_a_destroyed_qp(bool unused)
{
	retries_after_the_peers_end(false);
}

#define UNEXPLAINED "retry-exceeded"
#define ONLY_A_WARNING(function)                \
	NAMED_CASE(#function, make_the_mistake, \
		   (&(struct scenario){ function, "warning", UNEXPLAINED, "" }))

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		SCENARIO(peer_expects_an_earlier_psn, "error", "psn-mismatch",
			 "the peer sends from PSN", UNEXPLAINED),
		SCENARIO(peer_expects_a_later_psn, "error", "psn-mismatch",
			 "the peer sends from PSN", UNEXPLAINED),
		SCENARIO(qp_number_of_nobody, "error", "qpn-mismatch", "sends its requests to",
			 UNEXPLAINED),
		SCENARIO(peer_answers_another_qp, "error", "qpn-mismatch", "sends its answers to",
			 UNEXPLAINED),
		SCENARIO(peer_stays_in_init, "error", "peer-not-ready", "was in INIT", UNEXPLAINED),
		ONLY_A_WARNING(retries_to_a_reset_qp),
		ONLY_A_WARNING(retries_to_a_destroyed_qp),
	};

	return RUN_CASES(cases, argc, argv);
}
