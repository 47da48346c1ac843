#include "cli/fault/list.h"

#include <stdio.h>

#include "base/bitmap.h"
#include "cli/fault/spec.h"
#include "cli/json.h"

static bool are_apart(const struct fault_list *list, uint32_t host, uint32_t other)
{
	return bitmap_test(list->hosts[host].partitioned_from.bits, other);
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

void fault_list_print(const struct fault_list *list)
{
	for (uint32_t host = 0; host < list->host_count; host++) {
		if (list->hosts[host].outages & OUTAGE_POWER)
			printf("power off %s\n", list->hosts[host].name);
		if (list->hosts[host].outages & OUTAGE_CABLE)
			printf("link down %s\n", list->hosts[host].name);
		if (packet_faults_exist(&list->hosts[host].packets))
			printf("set %s %s\n", list->hosts[host].name,
			       spec_text(&list->hosts[host].packets).bytes);
		print_partition(list, host);
	}
}

static json_t *hosts_with(const struct fault_list *list, enum outage outage)
{
	json_t *array = json_array();

	for (uint32_t host = 0; host < list->host_count; host++) {
		if (list->hosts[host].outages & outage)
			array = json_appended(array, json_string(list->hosts[host].name));
	}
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

		if (packet_faults_exist(faults))
			object = json_joined(object, json_pack("{ss}", list->hosts[host].name,
							       spec_text(faults).bytes));
	}
	return object;
}

bool fault_list_print_json(const struct fault_list *list)
{
	return json_print(json_pack("{so so so so}", "links_down", hosts_with(list, OUTAGE_CABLE),
				    "powered_off", hosts_with(list, OUTAGE_POWER), "partitions",
				    partitions(list), "packets", packet_specs(list)),
			  0);
}
