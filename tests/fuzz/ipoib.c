/* The IPoIB core, under any order of packets, answers, waits and changes of its port. */
#include "fuzz/fuzz.h"
#include "unit/ipoib/ipoib_rig.h"

static struct rig rig;

/* From a few, so that steps meet at the same neighbours and groups. */
static struct in6_addr take_address(struct input *input)
{
	static const char *const bases[] = { "10.0.0.0", "fd00::", "224.0.0.0", "239.0.0.0",
					     "ff02::",	 "ff05::", "0.0.0.0",	"::" };
	uint8_t choice = take_byte(input);
	struct in6_addr address = ip(bases[choice % ARRAY_SIZE(bases)]);

	address.s6_addr[15] = choice >> 6;
	return address;
}

/* They get memory of their exact size, so that the sanitizer sees a read beyond it. */
static void pass_bytes(struct input *input, bool is_from_host)
{
	size_t size = take_byte(input);
	uint8_t *bytes = malloc(size + !size);

	take_bytes(input, bytes, size);
	if (is_from_host) {
		ip_is_about_groups(bytes, size);
		ipoib_transmit(&rig.core, bytes, size, rig.now_ns);
	} else {
		ipoib_receive(&rig.core, 7, bytes, size, rig.now_ns);
	}
	free(bytes);
}

static void hear(struct input *input)
{
	uint8_t choice = take_byte(input);
	struct solicitation message = { .is_answer = choice & 1,
					.sender_link = { choice >> 1 & 3, ip("fe80::b") } };

	message.sender_link.gid.s6_addr[14] = choice >> 3 & 1;
	message.sender = take_address(input);
	message.target = take_address(input);
	rig_hear(&rig, choice >> 6, &message);
}

/* The header is that of an answer that is due, so that the rest gets looked at. */
static void answer_with_garbage(struct input *input)
{
	struct mad mad = rig.questions[(rig.question_count - 1) % RIG_HISTORY];

	mad_make_response(&mad, 0);
	take_bytes(input, mad.bytes + SA_DATA_OFFSET, PATH_RECORD_SIZE);
	ipoib_take_answer(&rig.core, &mad, rig.now_ns);
}

static void change_host(struct input *input)
{
	uint8_t choice = take_byte(input);
	struct ipoib_prefix prefixes[3];
	struct in6_addr groups[3];

	for (int i = 0; i < choice % 4; i++) {
		groups[i] = take_address(input);
		prefixes[i] = (struct ipoib_prefix){ groups[i], take_byte(input) };
	}
	if (choice & 4)
		ipoib_set_addresses(&rig.core, prefixes, choice % 4, rig.now_ns);
	else
		ipoib_set_memberships(&rig.core, groups, choice % 4, rig.now_ns);
}

static void take_step(struct input *input)
{
	uint8_t choice = take_byte(input), argument = choice >> 3;

	switch (choice % 8) {
	case 0:
		pass_bytes(input, argument % 2);
		break;
	case 1:
		rig_transmit(&rig, take_address(input), 0);
		break;
	case 2:
		hear(input);
		break;
	case 3:
		if (rig.answered_count < rig.question_count)
			rig_answer(&rig, argument % 2 ? STATUS_SA_INVALID : 0, argument / 2);
		break;
	case 4:
		answer_with_garbage(input);
		break;
	case 5:
		rig_wait(&rig, (uint64_t)argument * argument * 100 * NS_PER_MS);
		break;
	case 6:
		change_host(input);
		break;
	default:
		if (argument % 2)
			rig_start(&rig);
		else if (!argument)
			ipoib_stop(&rig.core);
		else
			rig_answer_all(&rig, 1);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };

	rig_init(&rig);
	rig_answer_all(&rig, 0);
	while (input.size) {
		take_step(&input);
		require(rig.attached >= 0 && rig.core.queued <= IPOIB_TOTAL_PACKETS);
	}
	/* Left alone, it forgets every neighbour. */
	rig_wait(&rig, 100 * NS_PER_S);
	require(!rig.core.neighbours.by_address.count);
	ipoib_leave(&rig.core);
	require(!rig.attached && !rig.core.queued && ipoib_tick(&rig.core, rig.now_ns) == NEVER);
	return 0;
}
