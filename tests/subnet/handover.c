/* What a program sees when OpenSM comes and goes. */
#include <fcntl.h>

#include "../connections/rdma.h"

static void run_opensm(struct peer *test, void *option)
{
	dup2(open("/dev/null", O_WRONLY), STDOUT_FILENO);
	setenv("VERBENA_HOST", "manager", 1);
	execl("/usr/sbin/opensm", "opensm", option, NULL);
	fail();
}

/* Takes events until each of @wanted, which has a bit for each type, has come. No port may fail. */
static void await_events(struct ibv_context *context, uint32_t wanted)
{
	while (wanted) {
		struct ibv_async_event event;

		assert_true(readable_within(context->async_fd, PATIENCE_MS));
		assert_int_equal(ibv_get_async_event(context, &event), 0);
		assert_int_not_equal(event.event_type, IBV_EVENT_PORT_ERR);
		wanted &= ~(1U << event.event_type);
		ibv_ack_async_event(&event);
	}
}

#define NEW_MANAGER (1U << IBV_EVENT_SM_CHANGE | 1U << IBV_EVENT_CLIENT_REREGISTER)

static struct ibv_port_attr port_of_context(struct ibv_context *context)
{
	struct ibv_port_attr attr;

	assert_int_equal(ibv_query_port(context, 1, &attr), 0);
	return attr;
}

static struct rdma_cm_id *bound_id(void)
{
	struct rdma_cm_id *id = new_id(RDMA_PS_UDP);

	assert_int_equal(rdma_bind_addr(id, ip("127.0.0.1", 0)), 0);
	return id;
}

static uint16_t join(struct rdma_cm_id *id, const char *group)
{
	assert_int_equal(rdma_join_multicast(id, ip(group, 0), NULL), 0);
	return expect_cm(id, MULTICAST_JOIN).event.param.ud.ah_attr.dlid;
}

/* A child can use librdmacm only if it was forked before its parent did. */
static void join_when_asked(struct peer *test, void *host)
{
	uint16_t mlid;

	setenv("VERBENA_HOST", host, 1);
	peer_meet(test);
	mlid = join(bound_id(), "239.0.0.2");
	peer_send(test, &mlid, sizeof(mlid));
}

static uint16_t mlid_for(struct peer *latecomer)
{
	uint16_t mlid;

	peer_meet(latecomer);
	peer_receive(latecomer, &mlid, sizeof(mlid));
	peer_join(latecomer);
	return mlid;
}

/* The first group is left, so that the second has a LID that no administrator would choose. */
static void a_group_keeps_its_lid_under_each_manager(void **state)
{
	struct peer *first = peer_start(join_when_asked, (void *)"first");
	struct peer *second = peer_start(join_when_asked, (void *)"second");
	struct rdma_cm_id *id = bound_id();
	uint16_t built_in = port_of_context(id->verbs).sm_lid;
	struct peer *opensm;
	uint16_t mlid;

	join(id, "239.0.0.1");
	mlid = join(id, "239.0.0.2");
	assert_int_equal(rdma_leave_multicast(id, ip("239.0.0.1", 0)), 0);

	opensm = peer_start(run_opensm, NULL);
	await_events(id->verbs, NEW_MANAGER);
	assert_int_equal(join(id, "239.0.0.2"), mlid);
	assert_int_equal(mlid_for(first), mlid);

	peer_kill(opensm);
	await_events(id->verbs, NEW_MANAGER);
	assert_int_equal(port_of_context(id->verbs).sm_lid, built_in);
	assert_int_equal(mlid_for(second), mlid);
	assert_no_event(id);
	end_id(id);
}

static void report_new_lid(struct peer *test, void *unused)
{
	struct rdma_cm_id *id;
	uint16_t lid;

	setenv("VERBENA_HOST", "renumbered", 1);
	id = bound_id();
	lid = port_of_context(id->verbs).lid;
	peer_meet(test);
	await_events(id->verbs, 1U << IBV_EVENT_CLIENT_REREGISTER | 1U << IBV_EVENT_LID_CHANGE);
	assert_int_not_equal(port_of_context(id->verbs).lid, lid);
	assert_int_equal(port_of_context(id->verbs).state, IBV_PORT_ACTIVE);
}

static void a_new_lid_comes_with_its_event(void **state)
{
	struct peer *watcher = peer_start(report_new_lid, NULL);

	peer_meet(watcher);
	peer_start(run_opensm, (void *)"--reassign_lids");
	peer_join(watcher);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest cases[] = {
		CASE(a_new_lid_comes_with_its_event),
		CASE(a_group_keeps_its_lid_under_each_manager),
	};

	return RUN_CASES(cases, argc, argv);
}
