#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "ipoib/internal.h"

#define MAX_DOUBLINGS 3

struct waiting_packet {
	struct list node;
	uint16_t type;
	size_t size;
	uint8_t bytes[];
};

static struct hashmap_key key_of(const struct in6_addr *address)
{
	return (struct hashmap_key){ load_be64(address->s6_addr), load_be64(address->s6_addr + 8) };
}

struct target *target_find(struct ipoib_table *table, const struct in6_addr *address)
{
	return hashmap_find(&table->by_address, key_of(address), struct target, by_address);
}

struct target *target_create(struct ipoib *ipoib, struct ipoib_table *table,
			     const struct target_kind *kind, const struct in6_addr *address,
			     size_t size)
{
	struct target *target = calloc(1, size);

	if (!target)
		return NULL;
	*target = (struct target){ .kind = kind, .address = *address, .used_ns = ipoib->now_ns };
	list_init(&target->queue);
	list_append(&table->by_use, &target->by_use);
	hashmap_add(&table->by_address, &target->by_address, key_of(address));
	target_wake_at(ipoib, target, ipoib->now_ns + IDLE_NS);
	return target;
}

static void drop(struct ipoib *ipoib, struct target *target, uint16_t type, const uint8_t *packet,
		 size_t size)
{
	ipoib->drops++;
}

void target_destroy(struct ipoib *ipoib, struct ipoib_table *table, struct target *target)
{
	target_drain(ipoib, target, drop);
	hashmap_remove(&ipoib->questions, &target->by_transaction);
	deadline_cancel(&ipoib->timers, &target->timer);
	hashmap_remove(&table->by_address, &target->by_address);
	list_remove(&target->by_use);
	free(target);
}

void target_touch(const struct ipoib *ipoib, struct ipoib_table *table, struct target *target)
{
	target->used_ns = ipoib->now_ns;
	list_remove(&target->by_use);
	list_append(&table->by_use, &target->by_use);
}

void target_wake_at(struct ipoib *ipoib, struct target *target, uint64_t at_ns)
{
	deadline_set(&ipoib->timers, &target->timer, at_ns);
}

static void drop_oldest(struct ipoib *ipoib, struct target *target)
{
	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misses what list_remove() does. */
	struct waiting_packet *oldest = list_first(&target->queue, struct waiting_packet, node);

	list_remove(&oldest->node);
	free(oldest);
	target->queued--;
	ipoib->queued--;
	ipoib->drops++;
}

static void enqueue(struct ipoib *ipoib, struct target *target, uint16_t type,
		    const uint8_t *packet, size_t size)
{
	struct waiting_packet *copy = NULL;

	if (target->queued == IPOIB_QUEUE_PACKETS)
		drop_oldest(ipoib, target);
	if (ipoib->queued < IPOIB_TOTAL_PACKETS)
		copy = malloc(sizeof(*copy) + size);
	if (!copy) {
		ipoib->drops++;
		return;
	}
	copy->type = type;
	copy->size = size;
	memcpy(copy->bytes, packet, size);
	list_append(&target->queue, &copy->node);
	target->queued++;
	ipoib->queued++;
}

void target_send(struct ipoib *ipoib, struct target *target, uint16_t type, const uint8_t *packet,
		 size_t size)
{
	if (target->has_route)
		ipoib->ops->send(ipoib, &target->route, type, packet, size);
	else
		enqueue(ipoib, target, type, packet, size);
}

void target_drain(struct ipoib *ipoib, struct target *target,
		  void (*take)(struct ipoib *ipoib, struct target *target, uint16_t type,
			       const uint8_t *packet, size_t size))
{
	struct list packets;

	list_init(&packets);
	list_splice(&packets, &target->queue);
	ipoib->queued -= target->queued;
	target->queued = 0;
	list_for_each_safe(packet, &packets, struct waiting_packet, node) {
		take(ipoib, target, packet->type, packet->bytes, packet->size);
		free(packet);
	}
}

void target_set_route(struct ipoib *ipoib, struct target *target, const struct ipoib_route *route)
{
	target->has_route = true;
	target->route = *route;
	target->confirmed_ns = ipoib->now_ns;
	target->tries = 0;
	target_drain(ipoib, target, target_send);
}

void target_ask(struct ipoib *ipoib, struct target *target, const struct question *question)
{
	uint64_t timeout_ns = RETRY_NS << (target ? min_u32(target->tries++, MAX_DOUBLINGS) : 0);
	const struct mad_header header = {
		.base_version = MAD_BASE_VERSION,
		.mgmt_class = CLASS_SA,
		.class_version = SA_CLASS_VERSION,
		.method = question->method,
		.tid = ++ipoib->last_transaction,
		.attribute = question->attribute,
	};
	struct mad mad;

	mad_header_encode(&header, &mad);
	sa_header_encode(&(struct sa_header){ .components = question->components },
			 mad.bytes + RMPP_PAYLOAD_OFFSET);
	memcpy(mad.bytes + SA_DATA_OFFSET, question->record, sizeof(question->record));
	if (target) {
		hashmap_remove(&ipoib->questions, &target->by_transaction);
		hashmap_add(&ipoib->questions, &target->by_transaction,
			    (struct hashmap_key){ question->attribute, header.tid });
		target_wake_at(ipoib, target, ipoib->now_ns + timeout_ns);
	}
	ipoib->ops->ask(ipoib, &mad, timeout_ns);
}

void target_end_question(struct ipoib *ipoib, struct target *target)
{
	hashmap_remove(&ipoib->questions, &target->by_transaction);
}
