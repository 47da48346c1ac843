#include "link/direct/export.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "base/clock.h"
#include "base/memory_tool.h"
#include "base/task.h"
#include "link/ring/lane_rings.h"

#define REVOKE_SPINS 200
#define REVOKE_NAP_NS (20 * NS_PER_US)
/* Of processor time, in the ticks of /proc: a second, where the longest copy takes milliseconds. */
#define MAX_COPY_TICKS 100

/* Returns 0 unless /proc shows the process ids that we use, which revocation relies on. */
static uint64_t own_pid_namespace(void)
{
	struct stat status;
	char name[16] = "";

	if (sys_call(readlinkat, AT_FDCWD, "/proc/self", name, sizeof(name) - 1) < 0 ||
	    strtol(name, NULL, 10) != getpid() ||
	    sys_call(newfstatat, AT_FDCWD, "/proc/self/ns/pid", &status, 0))
		return 0;
	return status.st_ino;
}

void direct_export_start(struct session *session)
{
	if (session->settings.check != CHECK_OFF || memory_tool_is_present() ||
	    session->settings.direct_copy == DIRECT_COPY_OFF)
		return;
	/* This fails where there is no Yama, and then there is nothing to relax. */
	if (session->settings.direct_copy == DIRECT_COPY_ON)
		sys_call(prctl, PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0L, 0L, 0L);
	session->view->pid_namespace = own_pid_namespace();
}

static struct view_key *view_entry(const struct rings *rings, const struct memory_key *entry)
{
	uint32_t slot = key_slot(rings->session->view->key_secret, entry->key);

	if (slot >= VIEW_KEYS || !(entry->access & REMOTE_ACCESS))
		return NULL;
	return &rings->session->view->keys[slot];
}

void direct_export_show_key(struct rings *rings, const struct memory_key *entry)
{
	struct view_key *shown = view_entry(rings, entry);

	if (!shown)
		return;
	shown->pd = entry->pd;
	shown->access = entry->access;
	shown->iova = entry->iova;
	shown->length = entry->length;
	shown->address = entry->address;
	shown->serial = entry->backing == BACKING_MAPPED ? ++rings->last_serial : 0;
	shown->key = entry->key;
}

void direct_export_hide_key(struct rings *rings, const struct memory_key *entry)
{
	struct view_key *shown = view_entry(rings, entry);

	if (!shown)
		return;
	shown->key = 0;
	shown->serial = 0;
	list_for_each(main_pair, &rings->all, struct ring_pair, node) {
		direct_export_revoke(main_pair);
		for_each_pair(pair, main_pair)
			regions_recall(pair, (uint32_t)(shown - rings->session->view->keys));
	}
}

/* A thread changes its state a moment before it leaves its core. This file waits for that. */
static bool is_still_on_core(pid_t thread)
{
	char text[sizeof("running")];

	return task_read_file(thread, "syscall", text, sizeof(text)) > 0 &&
	       !strcmp(text, "running");
}

/* A thread that is stopped, asleep or gone looks at the iovecs before it copies any more. */
static bool may_be_copying(pid_t thread, uint64_t *ticks)
{
	int state = task_inspect(thread, ticks);

	/* With no descriptor to look with, all that we can tell is whether it still exists. */
	if (state == -EMFILE || state == -ENFILE || state == -ENOMEM)
		return !sys_call(tkill, thread, 0);
	return state == 'R' || state == 'D' || is_still_on_core(thread);
}

/* Returns false if the thread has run for so long that the intent must be garbage. */
static bool wait_for_copy(const struct direct_intent *intent, uint32_t sequence)
{
	pid_t thread = atomic_load(&intent->thread);
	uint64_t ticks = NEVER, first_ticks = NEVER;

	for (int spins = 0; atomic_load(&intent->sequence) == sequence; spins++) {
		if (spins < REVOKE_SPINS) {
			cpu_relax();
			continue;
		}
		if (!may_be_copying(thread, &ticks))
			break;
		first_ticks = min_u64(first_ticks, ticks);
		if (ticks - first_ticks > MAX_COPY_TICKS)
			return false;
		sys_sleep(REVOKE_NAP_NS);
	}
	return true;
}

static void spoil(struct ring_pair *pair)
{
	struct direct_intent *intent = &pair->in.ring->intent;
	uint32_t sequence;

	/* Pairs with the store of the sequence in intent_begin(). */
	atomic_thread_fence(memory_order_seq_cst);
	sequence = atomic_load(&intent->sequence);
	if (sequence % 2 == 0)
		return;
	/*
	 * A null address makes the copy fail there, and the request then takes the ring. A zero
	 * length would instead shift the data of the first iovec into the second.
	 */
	for (size_t i = 0; i < ARRAY_SIZE(intent->remote); i++)
		__atomic_store_n(&intent->remote[i].iov_base, NULL, __ATOMIC_SEQ_CST);
	if (sequence != pair->direct.false_sequence && !wait_for_copy(intent, sequence))
		pair->direct.false_sequence = sequence;
}

void direct_export_revoke(struct ring_pair *main_pair)
{
	for_each_pair(pair, main_pair)
		spoil(pair);
}
