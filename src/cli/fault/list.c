#include "cli/fault/list.h"

#include <stdio.h>

#include "base/bitmap.h"
#include "cli/fault/spec.h"
#include "cli/json.h"

struct port_name {
	char bytes[NAME_SIZE + PROFILE_TEXT_SIZE + sizeof(":255")];
};

/* Takes the words of a `verbena fault address` that is in force. */
typedef void address_visitor(void *argument, const char *verb, const char *port,
			     const char *address);

/* What strikes a whole host is listed for its first port. */
static bool is_host(const struct fault_list *list, uint32_t index)
{
	return !list->hosts[index].rail;
}

static bool are_apart(const struct fault_list *list, uint32_t host, uint32_t other)
{
	return bitmap_test(list->hosts[host].partitioned_from.bits, other) && is_host(list, host) &&
	       (other == OUTSIDE_FABRIC || is_host(list, other));
}

/* Whether the host of @port has no other port, or with an @outage, none without that. */
static bool covers_host(const struct fault_list *list, const struct fault_port *port,
			unsigned int outage)
{
	for (const struct fault_port *other = list->hosts; other < list->hosts + list->host_count;
	     other++) {
		if (other != port && !(other->outages & outage) && !strcmp(other->name, port->name))
			return false;
	}
	return true;
}

static struct port_name name_of(const struct fault_port *port, bool is_whole_host)
{
	struct port_name name;

	if (is_whole_host)
		snprintf(name.bytes, sizeof(name.bytes), "%s", port->name);
	else
		snprintf(name.bytes, sizeof(name.bytes), "%s:%s:%u", port->name, port->device,
			 rail_port_num(port->rail));
	return name;
}

/* Empty if the link is up, or is listed with the rest of its host. */
static struct port_name link_down_at(const struct fault_list *list, const struct fault_port *port)
{
	bool is_whole_host;

	if (!(port->outages & OUTAGE_CABLE))
		return (struct port_name){ "" };
	is_whole_host = covers_host(list, port, OUTAGE_CABLE);
	return is_whole_host && port->rail ? (struct port_name){ "" } :
					     name_of(port, is_whole_host);
}

static int first_entry(const struct port_gid gids[MAX_GIDS], const struct in6_addr *address)
{
	for (int index = 0; index < MAX_GIDS && !IN6_IS_ADDR_UNSPECIFIED(address); index++) {
		if (IN6_ARE_ADDR_EQUAL(&gids[index].gid, address))
			return index;
	}
	return -1;
}

static void visit_addresses(const struct fault_list *list, const struct fault_port *port,
			    address_visitor *visit, void *argument)
{
	struct port_name name;

	if (port_gids_are_equal(port->gids, port->usual_gids))
		return;
	name = name_of(port, covers_host(list, port, 0));
	for (int index = 0; index < MAX_GIDS; index++) {
		const struct in6_addr *usual = &port->usual_gids[index].gid;
		int now = first_entry(port->gids, usual);

		if (first_entry(port->usual_gids, usual) == index && now != index)
			visit(argument, now < 0 ? "remove" : "move", name.bytes,
			      address_text(usual).bytes);
	}
	for (int index = 0; index < MAX_GIDS; index++) {
		const struct in6_addr *address = &port->gids[index].gid;

		if (first_entry(port->gids, address) == index &&
		    first_entry(port->usual_gids, address) < 0)
			visit(argument, "add", name.bytes, address_text(address).bytes);
	}
}

/* Names each pair once. */
static void print_partition(const struct fault_list *list, uint32_t host)
{
	bool has_begun = false;

	for (uint32_t other = host + 1; other <= OUTSIDE_FABRIC; other++) {
		if (!are_apart(list, host, other))
			continue;
		if (!has_begun)
			printf("partition %s", list->hosts[host].name);
		printf("%c%s", has_begun ? ',' : ' ',
		       other == OUTSIDE_FABRIC ? "(outside)" : list->hosts[other].name);
		has_begun = true;
	}
	if (has_begun)
		putchar('\n');
}

static void print_address(void *argument, const char *verb, const char *port, const char *address)
{
	printf("address %s %s %s\n", verb, port, address);
}

void fault_list_print(const struct fault_list *list)
{
	for (uint32_t index = 0; index < list->host_count; index++) {
		const struct fault_port *port = &list->hosts[index];
		const struct port_name down = link_down_at(list, port);

		if (is_host(list, index) && port->outages & OUTAGE_POWER)
			printf("power off %s\n", port->name);
		if (*down.bytes)
			printf("link down %s\n", down.bytes);
		if (is_host(list, index) && packet_faults_exist(&port->packets))
			printf("set %s %s\n", port->name, spec_text(&port->packets).bytes);
		visit_addresses(list, port, print_address, NULL);
		print_partition(list, index);
	}
}

static json_t *links_down(const struct fault_list *list)
{
	json_t *array = json_array();

	for (uint32_t index = 0; index < list->host_count; index++) {
		const struct port_name down = link_down_at(list, &list->hosts[index]);

		if (*down.bytes)
			array = json_appended(array, json_string(down.bytes));
	}
	return array;
}

static json_t *powered_off(const struct fault_list *list)
{
	json_t *array = json_array();

	for (uint32_t host = 0; host < list->host_count; host++) {
		if (is_host(list, host) && list->hosts[host].outages & OUTAGE_POWER)
			array = json_appended(array, json_string(list->hosts[host].name));
	}
	return array;
}

static void append_address(void *argument, const char *verb, const char *port, const char *address)
{
	json_t **array = argument;

	*array = json_appended(
		*array, json_pack("{ss ss ss}", "change", verb, "port", port, "address", address));
}

static json_t *addresses(const struct fault_list *list)
{
	json_t *array = json_array();

	for (uint32_t index = 0; index < list->host_count; index++)
		visit_addresses(list, &list->hosts[index], append_address, &array);
	return array;
}

static json_t *partitions(const struct fault_list *list)
{
	json_t *array = json_array();

	for (uint32_t host = 0; host < list->host_count; host++) {
		for (uint32_t other = host + 1; other <= OUTSIDE_FABRIC; other++) {
			const char *name = other == OUTSIDE_FABRIC ? NULL : list->hosts[other].name;

			if (are_apart(list, host, other))
				array = json_appended(
					array, json_pack("[ss?]", list->hosts[host].name, name));
		}
	}
	return array;
}

static json_t *packet_specs(const struct fault_list *list)
{
	json_t *object = json_object();

	for (uint32_t host = 0; host < list->host_count; host++) {
		const struct packet_faults *faults = &list->hosts[host].packets;

		if (is_host(list, host) && packet_faults_exist(faults))
			object = json_joined(object, json_pack("{ss}", list->hosts[host].name,
							       spec_text(faults).bytes));
	}
	return object;
}

bool fault_list_print_json(const struct fault_list *list)
{
	return json_print(json_pack("{so so so so so}", "links_down", links_down(list),
				    "powered_off", powered_off(list), "partitions",
				    partitions(list), "packets", packet_specs(list), "addresses",
				    addresses(list)),
			  0);
}
