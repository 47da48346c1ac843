#include "cli/fault/list.h"

#include <stdio.h>

#include "base/bitmap.h"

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
		print_partition(list, host);
	}
}

/* A valid name needs no escapes. */
static void print_hosts_with(const struct fault_list *list, const char *key, enum outage outage)
{
	const char *comma = "";

	printf("\"%s\": [", key);
	for (uint32_t host = 0; host < list->host_count; host++) {
		if (list->hosts[host].outages & outage) {
			printf("%s\"%s\"", comma, list->hosts[host].name);
			comma = ", ";
		}
	}
	printf("], ");
}

void fault_list_print_json(const struct fault_list *list)
{
	const char *comma = "";

	putchar('{');
	print_hosts_with(list, "links_down", OUTAGE_CABLE);
	print_hosts_with(list, "powered_off", OUTAGE_POWER);
	printf("\"partitions\": [");
	for (uint32_t host = 0; host < list->host_count; host++) {
		for (uint32_t other = host + 1; other <= OUTSIDE_FABRIC; other++) {
			if (!are_apart(list, host, other))
				continue;
			printf("%s[\"%s\", ", comma, list->hosts[host].name);
			if (other == OUTSIDE_FABRIC)
				printf("null]");
			else
				printf("\"%s\"]", list->hosts[other].name);
			comma = ", ";
		}
	}
	puts("]}");
}
