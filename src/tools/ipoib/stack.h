/* The kernel's side of the interface: a TUN device, and what the IP stack knows about it. */
#pragma once

#include <net/if.h>

#include "ipoib/ipoib.h"

#define CACHED_HOPS 256

struct stack {
	char name[IF_NAMESIZE];
	uint32_t index;
	int tun;
	struct mnl_socket *requests;
	struct mnl_socket *changes;
	uint32_t sequence;
	struct {
		struct in6_addr destination;
		struct in6_addr hop;
	} hops[CACHED_HOPS];
};

/* Makes the device, with no carrier. These end the program if they fail. */
void stack_open(struct stack *stack, const char *name);
void stack_bring_up(struct stack *stack, size_t mtu);

void stack_set_carrier(const struct stack *stack, bool is_on);
/* Returns 0, also if the interface has it already, or a negative errno. */
int stack_add_address(struct stack *stack, const struct ipoib_prefix *prefix);

/* It is readable when the interface, an address or a route has changed. */
int stack_changes_fd(const struct stack *stack);
void stack_take_changes(struct stack *stack);

/* Each returns how many there are, and stores as many as the core takes. */
size_t stack_addresses(struct stack *stack, struct ipoib_prefix addresses[IPOIB_MAX_ADDRESSES]);
size_t stack_groups(const struct stack *stack, struct in6_addr groups[IPOIB_MAX_MEMBERSHIPS]);

struct link_state {
	bool is_up;
	size_t mtu;
};

/* Ends the program if the interface is no longer there. */
struct link_state stack_link_state(struct stack *stack);

/* As struct ipoib_ops wants it: a TUN device is not told. */
struct in6_addr stack_next_hop(struct stack *stack, const struct in6_addr *destination);
