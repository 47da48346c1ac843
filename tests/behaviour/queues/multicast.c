/* UD multicast. */
#include "harness.h"

#include <sys/resource.h>

#define MULTICAST_QPN 0xffffff
#define LENGTH 1000

#define open_member(open) connect_to_itself(open(.type = IBV_QPT_UD))

struct membership {
	union ibv_gid gid;
	uint16_t lid;
	bool attach;
	int result;
};

/* Groups 0 and 1 share a LID. On RoCE they are IPv4's, and each run has its own. */
static struct membership group(int number)
{
	struct membership m = { .gid.raw = { 0xff, 0x12, [14] = number >> 8, number & 0xff },
				.lid = 0xc100 + number / 2 };

	if (harness_options.udp) {
		memcpy(m.gid.raw, (uint8_t[]){ [10] = 0xff, 0xff, 239 }, 13);
		m.gid.raw[13] = (uint8_t)harness_options.test_pid;
	}
	return m;
}

static void do_change(struct endpoint *e, void *argument)
{
	struct membership *m = argument;

	m->result = (m->attach ? ibv_attach_mcast : ibv_detach_mcast)(e->qp, &m->gid, m->lid);
}

static int change(struct endpoint *e, int number, bool attach)
{
	struct membership m = group(number);

	m.attach = attach;
	run_in(e, do_change, &m, sizeof(m));
	return m.result;
}

#define attach(e, number) assert_int_equal(change(e, number, true), 0)
#define detach(e, number) assert_int_equal(change(e, number, false), 0)

static struct endpoint *connect_to_itself(struct endpoint *e)
{
	connect_pair(e, e);
	for (int i = 0; i < 4; i++)
		post_recv(e, .offset = 4 * KIB, .length = 2 * KIB);
	return e;
}

static void send_to_group(struct endpoint *a, int number)
{
	struct ibv_ah_attr path = path_to_remote(a);

	path.is_global = true;
	path.grh.dgid = group(number).gid;
	path.dlid = group(number).lid;
	assert_int_equal(ibv_destroy_ah(a->ah), 0);
	a->ah = ibv_create_ah(a->pd, &path);
	assert_non_null(a->ah);
	a->remote.qpn = MULTICAST_QPN;
	pattern_fill(a->buf, LENGTH, number);
	complete_send(a, IBV_WR_SEND, .length = LENGTH);
}

static void send_to_first_group(struct endpoint *a, void *unused)
{
	send_to_group(a, 0);
}

static void expect_one_copy(struct endpoint *e, struct endpoint *sender, int number)
{
	struct ibv_wc wc = expect_recv(e, 0, IBV_WC_SUCCESS);
	const struct ibv_grh *grh = (struct ibv_grh *)(e->buf + 4 * KIB);
	size_t start = harness_options.udp ? 12 : 0;

	assert_int_equal(wc.byte_len, GRH_SIZE + LENGTH);
	assert_int_equal(wc.src_qp, sender->self.qpn);
	assert_true(wc.wc_flags & IBV_WC_GRH);
	/* An IPv4 header ends with its destination too. */
	assert_memory_equal(grh->dgid.raw + start, group(number).gid.raw + start, 16 - start);
	assert_pattern(grh + 1, LENGTH, number);
	assert_quiet(e);
}

static void every_member_gets_one_copy(void **state)
{
	struct endpoint *a = open_member(open_local), *outsider = open_member(open_peer);
	struct endpoint *members[] = { a, open_member(open_local), open_member(open_peer),
				       open_member(open_peer) };

	skip_under_loss(UNRELIABLE);
	for (size_t i = 0; i < ARRAY_SIZE(members); i++)
		attach(members[i], 0);
	attach(members[2], 0); /* Twice is once. */
	send_to_group(a, 0);
	for (size_t i = 0; i < ARRAY_SIZE(members); i++) {
		expect_one_copy(members[i], a, 0);
		detach(members[i], 0);
	}
	assert_quiet(outsider);
}

static void groups_are_told_apart_by_gid(void **state)
{
	struct endpoint *a = open_member(open_local), *b = open_member(open_peer);

	skip_under_loss(UNRELIABLE);
	attach(b, 0);
	attach(b, 1);
	attach(b, 2);
	detach(b, 0);
	for (int number = 0; number < 4; number++) {
		send_to_group(a, number);
		if (number == 1 || number == 2)
			expect_one_copy(b, a, number);
	}
	assert_quiet(b);
	assert_quiet(a);
	detach(b, 1);
	detach(b, 2);
}

static void dead_member_harms_nobody(void **state)
{
	struct endpoint *a = open_member(open_local), *b = open_member(open_peer);
	struct endpoint *dead = connect_to_itself(endpoint_open(CONFIG(.type = IBV_QPT_UD), true));

	skip_under_loss(UNRELIABLE);
	attach(dead, 0);
	attach(b, 0);
	send_to_group(a, 0);
	expect_one_copy(b, a, 0);
	peer_kill(dead->peer);
	send_to_group(a, 0);
	expect_one_copy(b, a, 0);
	detach(b, 0);
}

static void misuse_is_refused(void **state)
{
	struct endpoint *a = open_member(open_local);
	struct membership m = group(0);

	assert_int_equal(change(open_local(), 0, true), EINVAL);
	assert_int_equal(change(a, 0, false), EINVAL);
	assert_int_equal(ibv_attach_mcast(a->qp, &a->self.gid, m.lid), EINVAL);
	if (!harness_options.udp)
		assert_int_equal(ibv_attach_mcast(a->qp, &m.gid, a->self.lid), EINVAL);
	attach(a, 0);
	assert_int_equal(ibv_destroy_qp(a->qp), EBUSY);
	detach(a, 0);
}

/* Each IP group takes one. */
static void allow_descriptors(rlim_t count)
{
	struct rlimit limit;

	assert_int_equal(getrlimit(RLIMIT_NOFILE, &limit), 0);
	skip_if(limit.rlim_max < count, "ulimit -n is too low");
	limit.rlim_cur = limit.rlim_max;
	assert_int_equal(setrlimit(RLIMIT_NOFILE, &limit), 0);
}

static void sleeping_member_is_woken(void **state)
{
	struct endpoint *a = open_member(open_peer);
	struct endpoint *b = connect_to_itself(open_local(.type = IBV_QPT_UD, .channel = true));

	skip_under_loss(UNRELIABLE);
	attach(b, 0);
	for (int round = 0; round < 3; round++) {
		arm_cq(b->recv_cq, false);
		sleep_ms(QUIET_MS);
		run_in(a, send_to_first_group, NULL, 0);
		assert_true(readable_within(b->channel->fd, PATIENCE_MS));
		take_cq_event(b->channel);
		expect_one_copy(b, a, 0);
	}
	detach(b, 0);
}

static void reported_limits_are_usable(void **state)
{
	struct endpoint *a = open_member(open_local);
	struct ibv_device_attr device = query_device(a->context);

	skip_under_loss(UNRELIABLE);
	if (harness_options.udp)
		allow_descriptors((rlim_t)device.max_mcast_grp + 100);
	for (int number = 0; number < device.max_mcast_grp; number++)
		attach(a, number);
	assert_int_equal(change(a, device.max_mcast_grp, true), ENOMEM);
	send_to_group(a, device.max_mcast_grp - 1);
	expect_one_copy(a, a, device.max_mcast_grp - 1);
	for (int number = 0; number < device.max_mcast_grp; number++)
		detach(a, number);

	for (int i = 0; i < device.max_mcast_qp_attach; i++)
		attach(open_sibling(a), 0);
	assert_int_equal(change(a, 0, true), ENOMEM);
	for (struct endpoint *e = open_sibling(a)->next; e != a; e = e->next)
		detach(e, 0);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE(every_member_gets_one_copy), CASE(groups_are_told_apart_by_gid),
		CASE(dead_member_harms_nobody),	  CASE(misuse_is_refused),
		CASE(sleeping_member_is_woken),	  CASE(reported_limits_are_usable),
	};

	return RUN_CASES(cases, argc, argv);
}
