/* The agent is killed, and the next takes the fabric over. */
#include <fcntl.h>
#include <limits.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "fabric.h"

#define RANDOM_DEATHS 30
#define GROUP_LID 0xc100

static void established_traffic_goes_on(void **state)
{
	struct peer *agent = start_agent();
	struct endpoint *a = warm_up(open_pair(.channel = true)), *b = a->other, *second;

	peer_kill(agent);
	assert_delivers(a, b);
	assert_delivers(b, a);
	pattern_fill(a->buf, MIB, 1);
	complete_send(a, IBV_WR_RDMA_WRITE, .length = MIB);
	assert_pattern(b->buf, MIB, 1);

	/* Processes that have a link need no agent for another connection. */
	second = add_connection(a);
	assert_delivers(second, second->other);
}

static void a_death_is_still_noticed(void **state)
{
	struct peer *agent = start_agent();
	struct endpoint *a = warm_up(open_pair(.timeout = 8));

	peer_kill(agent);
	peer_kill(a->other->peer);
	assert_retries_run_out(a, IBV_WR_RDMA_WRITE);
}

static void assert_connects(struct endpoint *a, struct endpoint *b)
{
	connect_pair(a, b);
	assert_delivers(a, b);
	assert_delivers(b, a);
}

static void old_and_new_processes_connect(void **state)
{
	struct peer *agent = start_agent();
	struct endpoint *old = open_peer(.host = "a"), *other = open_peer(.host = "b"), *fresh;

	peer_kill(agent);
	assert_connects(old, other);
	for (int round = 0; round < 3; round++) {
		struct endpoint *sibling = open_sibling(old);
		pid_t next;

		fresh = open_peer(.host = "b");
		assert_int_equal(fresh->self.lid, other->self.lid);
		assert_int_not_equal(fresh->self.qpn, old->self.qpn);
		wait_until((next = current_agent()));
		assert_return_code(kill(next, SIGKILL), errno);
		assert_connects(sibling, fresh);
	}
	assert_quiet(old); /* Its port has not flapped. */
}

static void a_stopped_process_keeps_its_numbers_and_its_datagrams(void **state)
{
	struct peer *agent = start_agent();
	struct endpoint *receiver = open_peer(.type = IBV_QPT_UD), *idle = open_peer();
	struct endpoint *sender = open_peer(.type = IBV_QPT_UD);

	introduce(sender, receiver);
	advance_qp(receiver, IBV_QPS_RTR);
	advance_qp(sender, IBV_QPS_RTS);
	post_recv(receiver, .length = KIB);
	peer_stop(receiver->peer);
	complete_send(sender, IBV_WR_SEND, .length = 100);
	close_endpoint(sender);
	peer_kill(agent);
	assert_connects(idle, open_peer());
	peer_continue(receiver->peer);
	assert_int_equal(expect_recv(receiver, 0, IBV_WC_SUCCESS).byte_len, GRH_SIZE + 100);
}

static void open_and_close_twice(struct peer *test, void *unused)
{
	for (int i = 0; i < 2; i++)
		assert_int_equal(ibv_close_device(open_device()), 0);
}

static void the_fabrics_file_stays_with_a_process_while_others_come_and_go(void **state)
{
	struct peer *agent = start_agent();
	struct endpoint *old = open_peer();

	peer_join(peer_start(open_and_close_twice, NULL));
	peer_kill(agent);
	assert_connects(old, open_peer());
}

static const union ibv_gid group_gid = { .raw = { 0xff, 0x12, [15] = 1 } };

static void attach_to_group(struct endpoint *e, void *unused)
{
	assert_int_equal(ibv_attach_mcast(e->qp, &group_gid, GROUP_LID), 0);
}

static void detach_from_group(struct endpoint *e, void *unused)
{
	assert_int_equal(ibv_detach_mcast(e->qp, &group_gid, GROUP_LID), 0);
}

static void multicast_reaches_old_and_new_members(void **state)
{
	struct peer *agent = start_agent();
	struct endpoint *members[] = { open_peer(.type = IBV_QPT_UD),
				       open_peer(.type = IBV_QPT_UD) };
	struct endpoint *sender;
	struct ibv_ah_attr path;

	run_in(members[0], attach_to_group, NULL, 0);
	peer_kill(agent);
	run_in(members[1], attach_to_group, NULL, 0);
	for (size_t i = 0; i < ARRAY_SIZE(members); i++) {
		advance_qp(members[i], IBV_QPS_RTR);
		post_recv(members[i], .length = KIB);
	}
	sender = open_local(.type = IBV_QPT_UD);
	connect_pair(sender, sender);
	path = path_to_remote(sender);
	path.is_global = true;
	path.grh.dgid = group_gid;
	path.dlid = GROUP_LID;
	assert_int_equal(ibv_destroy_ah(sender->ah), 0);
	sender->ah = ibv_create_ah(sender->pd, &path);
	sender->remote.qpn = 0xffffff;
	complete_send(sender, IBV_WR_SEND, .length = 100);
	for (size_t i = 0; i < ARRAY_SIZE(members); i++) {
		expect_recv(members[i], 0, IBV_WC_SUCCESS);
		run_in(members[i], detach_from_group, NULL, 0);
	}
}

static struct ibv_xrcd *open_xrcd(struct endpoint *e, int fd, int flags)
{
	return ibv_open_xrcd(e->context,
			     &(struct ibv_xrcd_init_attr){ .comp_mask = IBV_XRCD_INIT_ATTR_FD |
									IBV_XRCD_INIT_ATTR_OFLAGS,
							   .fd = fd,
							   .oflags = flags });
}

static void an_xrc_domain_stays_with_its_file(void **state)
{
	struct peer *agent = start_agent();
	struct endpoint *e = open_local();
	FILE *file = tmpfile();
	struct ibv_xrcd *xrcd = open_xrcd(e, fileno(file), O_CREAT);

	assert_non_null(xrcd);
	peer_kill(agent);
	assert_refused(open_xrcd(e, fileno(file), O_CREAT | O_EXCL), EINVAL);
	assert_int_equal(ibv_close_xrcd(xrcd), 0);
	assert_refused(open_xrcd(e, fileno(file), 0), EAGAIN);
	fclose(file);
}

static void an_xrc_target_stays_with_its_handles(void **state)
{
	struct peer *agent = start_agent();
	struct endpoint *e = open_local();
	struct ibv_qp_init_attr_ex init = { .qp_type = IBV_QPT_XRC_RECV,
					    .comp_mask = IBV_QP_INIT_ATTR_XRCD,
					    .xrcd = e->xrcd = open_xrcd(e, -1, O_CREAT) };
	struct ibv_qp *first = ibv_create_qp_ex(e->context, &init), *second;
	struct ibv_qp_open_attr same = {
		.comp_mask = IBV_QP_OPEN_ATTR_NUM | IBV_QP_OPEN_ATTR_XRCD | IBV_QP_OPEN_ATTR_TYPE,
		.qp_num = first->qp_num,
		.xrcd = e->xrcd,
		.qp_type = IBV_QPT_XRC_RECV,
	};

	peer_kill(agent);
	second = ibv_open_qp(e->context, &same);
	assert_non_null(second);
	assert_int_equal(ibv_destroy_qp(first), 0);
	assert_int_equal(ibv_destroy_qp(second), 0);
	assert_refused(ibv_open_qp(e->context, &same), EINVAL);
}

static void faults_stay_in_force(void **state)
{
	struct peer *agent = start_agent();
	struct endpoint *a =
		connect_pair(open_peer(.host = "a", .timeout = 8), open_peer(.host = "b"));
	struct endpoint *unplugged = open_peer(.host = "c");

	shell_output("\"$VERBENA\" fault partition a b && \"$VERBENA\" fault link down c");
	expect_event(unplugged, IBV_EVENT_PORT_ERR);
	peer_kill(agent);
	wait_until(current_agent());
	assert_retries_run_out(a, IBV_WR_RDMA_WRITE);
	shell_output("\"$VERBENA\" fault link up c");
	expect_event(unplugged, IBV_EVENT_PORT_ACTIVE);
}

static void forbid_exec(struct endpoint *e, void *unused)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_wait4, 1, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_execve, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	assert_return_code(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), errno);
	if (syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC,
		    &(struct sock_fprog){ ARRAY_SIZE(code), code }))
		fail_msg("seccomp: %m");
}

static void a_sandboxed_process_waits_for_another_to_start_the_agent(void **state)
{
	struct peer *agent = start_agent();
	struct endpoint *sandboxed = open_peer();

	run_in(sandboxed, forbid_exec, NULL, 0);
	peer_kill(agent);
	assert_quiet(sandboxed);
	assert_int_equal(current_agent(), 0);
	assert_connects(open_peer(), sandboxed);
}

/* Packets from another fabric find their process only if the port's sockets keep their order. */
static void the_udp_port_goes_on(void **state)
{
	struct peer *agent = start_agent();
	struct endpoint *near[3], *far[3];
	char fabric[NAME_MAX], other[NAME_MAX + 4];

	snprintf(fabric, sizeof(fabric), "%s", getenv("VERBENA_FABRIC"));
	snprintf(other, sizeof(other), "%s-far", fabric);
	use_roce(other, 1);
	for (int i = 0; i < 3; i++)
		far[i] = open_peer(.timeout = 16);
	use_roce(fabric, 0);
	near[0] = open_peer(.timeout = 16);
	near[2] = open_peer();
	near[1] = open_peer(.timeout = 16);
	close_endpoint(near[2]);
	assert_connects(near[0], far[0]);
	peer_kill(agent);
	assert_delivers(far[0], near[0]);
	near[2] = open_peer(.timeout = 16);
	assert_connects(near[1], far[1]);
	assert_connects(near[2], far[2]);
	assert_delivers(far[0], near[0]);
	unsetenv("VERBENA_ROCE");
}

static void no_agent_follows_one_that_was_stopped_on_purpose(void **state)
{
	struct peer *agent = start_agent();
	struct endpoint *a = open_local(), *b = open_peer(), *ud = open_local(.type = IBV_QPT_UD);

	stop_agent(agent);
	introduce(a, b);
	advance_qp(a, IBV_QPS_INIT);
	assert_int_equal(
		modify_qp(a, qp_attributes(a, IBV_QPS_RTR), required_mask(IBV_QPT_RC, IBV_QPS_RTR)),
		EIO);
	assert_state(a, IBV_QPS_INIT);
	assert_int_equal(ibv_attach_mcast(ud->qp, &group_gid, GROUP_LID), EIO);

	close_all_endpoints();
	a = open_pair();
	assert_delivers(a, a->other);
}

static void open_again_and_again(struct peer *test, void *unused)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);

	assert_non_null(devices);
	peer_meet(test);
	while (devices && !readable_within(test->fd, 0)) {
		struct ibv_context *context = ibv_open_device(devices[0]);

		assert_non_null(context);
		assert_int_equal(ibv_close_device(context), 0);
	}
}

static void a_program_that_is_just_joining_starts_the_next_agent(void **state)
{
	uint64_t random = harness_options.seed;

	for (int i = 0; i < RANDOM_DEATHS; i++) {
		struct peer *agent = start_agent(),
			    *joiner = peer_start(open_again_and_again, NULL);

		peer_meet(joiner);
		usleep(random_next(&random) % 2000);
		peer_kill(agent);
		peer_send(joiner, "", 1);
		peer_join(joiner);
	}
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE(established_traffic_goes_on),
		CASE(a_death_is_still_noticed),
		CASE(old_and_new_processes_connect),
		CASE(a_stopped_process_keeps_its_numbers_and_its_datagrams),
		CASE(the_fabrics_file_stays_with_a_process_while_others_come_and_go),
		CASE(multicast_reaches_old_and_new_members),
		CASE(an_xrc_domain_stays_with_its_file),
		CASE(an_xrc_target_stays_with_its_handles),
		CASE(faults_stay_in_force),
		CASE(a_sandboxed_process_waits_for_another_to_start_the_agent),
		CASE(the_udp_port_goes_on),
		CASE(no_agent_follows_one_that_was_stopped_on_purpose),
		CASE(a_program_that_is_just_joining_starts_the_next_agent),
	};

	return RUN_CASES(cases, argc, argv);
}
