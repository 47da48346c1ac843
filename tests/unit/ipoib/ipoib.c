#include "ipoib_rig.h"
#include "unit/unit.h"
#include "wire/packet.h"

#define PEER_LID 7
#define PEER_QPN 0x800

#define assert_address(address, text) assert_memory_equal(&(address), ip(text).s6_addr, 16)

/* The addresses of a case: ours, the peer's, and the MGID on which the peer is sought. */
struct family {
	const char *own, *peer, *sought_on;
};

static const struct family ipv4 = { "10.0.0.1", "10.0.0.2", "ff12:401b:ffff::ffff:ffff" };
static const struct family ipv6 = { "fd00::1", "fd00::2", "ff12:601b:ffff::1:ff00:2" };
static struct rig rig;

/* Brings the link up, lets its announcements pass, and forgets what it has sent. */
static int set_up(void **state)
{
	rig_init(&rig);
	rig_answer_all(&rig, 0);
	rig_wait(&rig, 2 * NS_PER_S);
	rig.sent_count = 0;
	return 0;
}

static int tear_down(void **state)
{
	ipoib_stop(&rig.core);
	assert_int_equal(rig.attached, 0);
	assert_int_equal(rig.core.queued, 0);
	assert_true(ipoib_tick(&rig.core, rig.now_ns) == NEVER);
	return 0;
}

static const struct rig_datagram *last_sent(void)
{
	assert_true(rig.sent_count);
	return &rig.sent[(rig.sent_count - 1) % RIG_HISTORY];
}

static struct solicitation last_said(void)
{
	struct solicitation message;

	assert_int_equal(solicitation_decode(&message, last_sent()->type, last_sent()->bytes,
					     last_sent()->size),
			 SOLICITATION_VALID);
	return message;
}

static const uint8_t *last_question(uint8_t method, uint16_t attribute)
{
	const struct mad *mad = &rig.questions[(rig.question_count - 1) % RIG_HISTORY];
	struct mad_header header;

	assert_true(rig.question_count > rig.answered_count);
	mad_header_decode(&header, mad);
	assert_int_equal(header.method, method);
	assert_int_equal(header.attribute, attribute);
	return mad->bytes + SA_DATA_OFFSET;
}

static void expect_membership(uint8_t method, const char *mgid, uint8_t join_state)
{
	const struct member_record record =
		member_record_decode(last_question(method, SA_MEMBER_RECORD));

	assert_address(record.mgid, mgid);
	assert_address(record.port_gid, "fe80::a");
	assert_int_equal(record.join_state, join_state);
}

static void peer_says(const struct family *family, bool is_answer, uint32_t qpn, uint16_t lid)
{
	rig_hear(&rig, lid,
		 &(struct solicitation){ .is_answer = is_answer,
					 .sender = ip(family->peer),
					 .sender_link = { qpn, ip("fe80::b") },
					 .target = ip(family->own) });
	rig_answer_all(&rig, lid);
}

static void expect_route(const struct family *family, uint32_t qpn, uint16_t lid)
{
	rig_transmit(&rig, ip(family->peer), 99);
	assert_int_equal(last_sent()->bytes[63], 99);
	assert_int_equal(last_sent()->route.qpn, qpn);
	assert_int_equal(last_sent()->route.lid, lid);
}

/* The first two are the examples of RFC 4391, section 4. */
static void groups_map_to_mgids(void **state)
{
	static const char *const pairs[][2] = {
		{ "224.0.0.2", "ff12:401b:8000::2" },
		{ "ff02::2", "ff12:601b:8000::2" },
		{ "255.255.255.255", "ff12:401b:8000::ffff:ffff" },
		{ "239.255.1.2", "ff12:401b:8000::fff:102" },
		{ "ff3e:1:2:3:4:5:6:7", "ff12:601b:8000:3:4:5:6:7" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(pairs); i++) {
		const struct in6_addr group = ip(pairs[i][0]), mgid = ipoib_mgid(&group, 0);

		assert_address(mgid, pairs[i][1]);
	}
}

static void the_link_waits_for_the_broadcast_group(void **state)
{
	rig_start(&rig);
	rig_answer(&rig, STATUS_SA_INVALID, 0);
	assert_int_equal(rig.core.refusal, STATUS_SA_INVALID);
	rig_transmit(&rig, ip("10.0.0.2"), 0);
	rig_wait(&rig, 60 * NS_PER_S);
	assert_in_range(rig.question_count - rig.answered_count, 5, 12);
	expect_membership(METHOD_SET, ipv4.sought_on, JOIN_FULL);
	while (rig.answered_count < rig.question_count - 1)
		rig_answer(&rig, 0, 0);
	assert_false(rig.core.is_up);
	assert_int_equal(rig.sent_count, 0);

	rig_answer(&rig, 0, 0);
	assert_int_equal(ipoib_mtu(&rig.core), 2044);
	expect_membership(METHOD_SET, "ff12:601b:ffff::1:ff00:1", JOIN_FULL);
	assert_int_equal(member_record_decode(last_question(METHOD_SET, SA_MEMBER_RECORD)).qkey,
			 RIG_QKEY);
	assert_false(ipoib_is_settled(&rig.core));
	rig_answer_all(&rig, 0);
	assert_true(ipoib_is_settled(&rig.core));
	assert_int_equal(rig.attached, 3);

	rig_wait(&rig, 60 * NS_PER_S);
	assert_int_equal(rig.sent_count, 4);
	assert_true(last_said().is_answer);
	assert_address(last_sent()->route.mgid, "ff12:601b:ffff::1");
}

static void packets_wait_for_the_neighbour_in_order(void **state)
{
	const struct family *family = *state;
	struct solicitation question;

	for (int i = 0; i < IPOIB_QUEUE_PACKETS + 6; i++)
		rig_transmit(&rig, ip(family->peer), (uint8_t)i);
	rig_answer_all(&rig, 0);
	assert_int_equal(rig.sent_count, 1);
	assert_address(last_sent()->route.mgid, family->sought_on);
	question = last_said();
	assert_address(question.sender, family->own);
	assert_address(question.target, family->peer);
	assert_int_equal(question.sender_link.qpn, RIG_QPN);

	peer_says(family, true, PEER_QPN, PEER_LID);
	assert_int_equal(rig.sent_count, 1 + IPOIB_QUEUE_PACKETS);
	for (int i = 0; i < IPOIB_QUEUE_PACKETS; i++)
		assert_int_equal(rig.sent[1 + i].bytes[63], 6 + i);
	assert_int_equal(last_sent()->route.sl, 3);
	assert_int_equal(rig.core.drops, 6);
	expect_route(family, PEER_QPN, PEER_LID);
}

static void a_question_is_answered_and_teaches(void **state)
{
	const struct family *family = *state;
	struct solicitation answer;

	rig_hear(&rig, PEER_LID,
		 &(struct solicitation){ .sender = ip(family->peer),
					 .sender_link = { PEER_QPN, ip("fe80::b") },
					 .target = ip(family == &ipv4 ? "10.0.0.9" : "fd00::9") });
	assert_int_equal(rig.core.neighbours.by_address.count, 0);

	peer_says(family, false, PEER_QPN, PEER_LID);
	assert_int_equal(rig.sent_count, 1);
	assert_int_equal(last_sent()->route.qpn, PEER_QPN);
	answer = last_said();
	assert_true(answer.is_answer);
	assert_address(answer.sender, family->own);
	assert_address(answer.sender_link.gid, "fe80::a");
	expect_route(family, PEER_QPN, PEER_LID);
	assert_int_equal(rig.delivered_count, 0);
}

static void a_probe_is_answered_to_all(void **state)
{
	const struct family *family = *state;

	rig_hear(&rig, PEER_LID,
		 &(struct solicitation){ .sender = ip(family == &ipv4 ? "0.0.0.0" : "::"),
					 .target = ip(family->own) });
	assert_true(last_said().is_answer);
	assert_int_equal(last_sent()->route.qpn, MULTICAST_QPN);
}

static void silence_ends_in_an_icmp_error(void **state)
{
	const struct family *family = *state;
	struct ip_summary error;

	rig_transmit(&rig, ip(family->peer), 0);
	for (int tries = 1; tries <= 3; tries++) {
		rig_answer_all(&rig, 0);
		assert_int_equal(rig.sent_count, tries);
		assert_int_equal(rig.delivered_count, 0);
		rig_wait(&rig, NS_PER_S);
	}
	assert_true(ip_decode(&error, rig.delivered.bytes, rig.delivered.size));
	assert_address(error.destination, family->own);
	assert_int_equal(load_be16(rig.delivered.bytes + error.header_size),
			 family == &ipv4 ? 0x0301 : 0x0103);
	assert_int_equal(rig.core.neighbours.by_address.count, 0);
}

static void a_neighbour_is_followed_when_it_moves(void **state)
{
	const struct family *family = *state;
	size_t sent;

	peer_says(family, false, PEER_QPN, PEER_LID);
	peer_says(family, true, PEER_QPN + 1, PEER_LID);
	expect_route(family, PEER_QPN + 1, PEER_LID);
	peer_says(family, true, PEER_QPN + 1, PEER_LID + 1);
	expect_route(family, PEER_QPN + 1, PEER_LID + 1);

	/* Without a word from it, traffic goes on while it is asked again. */
	rig_wait(&rig, 20 * NS_PER_S);
	sent = rig.sent_count;
	rig_transmit(&rig, ip(family->peer), 0);
	rig_answer_all(&rig, 0);
	assert_int_equal(rig.sent_count, sent + 2);
	assert_false(last_said().is_answer);
	rig_wait(&rig, 5 * NS_PER_S);
	assert_int_equal(rig.core.neighbours.by_address.count, 0);
}

static void a_refused_path_is_asked_for_again(void **state)
{
	rig_transmit(&rig, ip(ipv4.peer), 5);
	rig_hear(&rig, PEER_LID,
		 &(struct solicitation){
			 true, ip(ipv4.peer), { PEER_QPN, ip("fe80::b") }, ip(ipv4.own), { 0 } });
	rig_answer(&rig, STATUS_SA_NO_RECORDS, 0);
	rig_wait(&rig, NS_PER_S);
	assert_memory_equal(last_question(METHOD_GET, SA_PATH_RECORD) + 8, ip("fe80::b").s6_addr,
			    16);
	rig_answer(&rig, 0, PEER_LID);
	assert_int_equal(last_sent()->bytes[63], 5);
}

static void the_hosts_groups_are_joined_and_left(void **state)
{
	const struct in6_addr group = ip("239.0.0.5");

	ipoib_set_memberships(&rig.core, &group, 1, rig.now_ns);
	expect_membership(METHOD_SET, "ff12:401b:ffff::f00:5", JOIN_FULL);
	rig_answer_all(&rig, 0);
	rig_wait(&rig, 600 * NS_PER_S);
	assert_int_equal(rig.attached, 4);
	ipoib_set_memberships(&rig.core, &group, 0, rig.now_ns);
	expect_membership(METHOD_DELETE, "ff12:401b:ffff::f00:5", JOIN_FULL);
	assert_int_equal(rig.attached, 3);
}

static void a_sender_joins_and_follows_the_groups_lid(void **state)
{
	uint16_t lid;

	rig_transmit(&rig, ip("239.0.0.5"), 0);
	expect_membership(METHOD_GET, "ff12:401b:ffff::f00:5", 0);
	rig_answer(&rig, 0, 0);
	expect_membership(METHOD_SET, "ff12:401b:ffff::f00:5", JOIN_SEND_ONLY);
	rig_answer_all(&rig, 0);
	lid = last_sent()->route.lid;
	assert_int_equal(rig.attached, 3);

	rig_wait(&rig, 10 * NS_PER_S);
	rig_transmit(&rig, ip("239.0.0.5"), 0);
	rig_answer_all(&rig, 0);
	assert_int_equal(rig.sent_count, 2);
	assert_int_equal(last_sent()->route.lid, 0xc000 + rig.last_mlid - 1);
	assert_int_not_equal(last_sent()->route.lid, lid);
	rig_wait(&rig, 100 * NS_PER_S);
	expect_membership(METHOD_DELETE, "ff12:401b:ffff::f00:5", JOIN_SEND_ONLY);
}

static void a_group_with_no_member_is_left_to_routers(void **state)
{
	rig_transmit(&rig, ip("224.0.0.251"), 1);
	rig_answer(&rig, STATUS_SA_INVALID, 0);
	rig_transmit(&rig, ip("224.0.0.251"), 2);
	assert_int_equal(rig.question_count, rig.answered_count);

	rig_transmit(&rig, ip("239.0.0.5"), 3);
	rig_answer(&rig, STATUS_SA_INVALID, 0);
	rig_answer_all(&rig, 0);
	assert_int_equal(rig.sent_count, 1);
	assert_int_equal(last_sent()->bytes[63], 3);
	assert_address(last_sent()->route.mgid, "ff12:401b:ffff::2");
}

static void memory_is_bounded(void **state)
{
	for (uint32_t i = 0; i < 3 * IPOIB_MAX_NEIGHBOURS; i++) {
		rig_transmit(&rig, ipv4_mapped(htonl(0x0b000000 + i)), 0);
		rig_transmit(&rig, ipv4_mapped(htonl(0xef000000 + i)), 0);
	}
	assert_int_equal(rig.core.neighbours.by_address.count, IPOIB_MAX_NEIGHBOURS);
	assert_int_equal(rig.core.groups.by_address.count, IPOIB_MAX_GROUPS);
	assert_int_equal(rig.core.queued, IPOIB_TOTAL_PACKETS);
	rig_wait(&rig, 100 * NS_PER_S);
	assert_int_equal(rig.core.neighbours.by_address.count + rig.core.queued, 0);
	assert_int_equal(rig.core.groups.by_address.count, 3);
}

static void a_damaged_question_is_dropped(void **state)
{
	const struct family *family = *state;
	const struct solicitation question = { .sender = ip(family->peer),
					       .sender_link = { PEER_QPN, ip("fe80::b") },
					       .target = ip(family->own) };
	uint8_t datagram[IPOIB_HEADER_SIZE + SOLICITATION_MAX_SIZE] = { 0 };
	uint16_t type;
	size_t size = IPOIB_HEADER_SIZE + solicitation_encode(datagram + 4, &type, &question);

	store_be16(datagram, type);
	for (size_t cut = 0; cut < size; cut++)
		ipoib_receive(&rig.core, PEER_LID, datagram, cut, rig.now_ns);
	/* An ARP message's hardware type, or a byte under the checksum. */
	datagram[family == &ipv4 ? 5 : size - 1] ^= 1;
	ipoib_receive(&rig.core, PEER_LID, datagram, size, rig.now_ns);
	assert_int_equal(rig.core.drops + rig.delivered_count, size + 1);
	assert_int_equal(rig.core.neighbours.by_address.count + rig.sent_count, 0);
}

#define CASE(function) cmocka_unit_test_setup_teardown(function, set_up, tear_down)
#define CASE_IN(function, family)                                                     \
	{                                                                             \
#function "/" #family, function, set_up, tear_down, (void *)&(family) \
	}
#define CASES(function) CASE_IN(function, ipv4), CASE_IN(function, ipv6)

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(groups_map_to_mgids),
		CASE(the_link_waits_for_the_broadcast_group),
		CASES(packets_wait_for_the_neighbour_in_order),
		CASES(a_question_is_answered_and_teaches),
		CASES(a_probe_is_answered_to_all),
		CASES(silence_ends_in_an_icmp_error),
		CASES(a_neighbour_is_followed_when_it_moves),
		CASE(a_refused_path_is_asked_for_again),
		CASE(the_hosts_groups_are_joined_and_left),
		CASE(a_sender_joins_and_follows_the_groups_lid),
		CASE(a_group_with_no_member_is_left_to_routers),
		CASE(memory_is_bounded),
		CASES(a_damaged_question_is_dropped),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
