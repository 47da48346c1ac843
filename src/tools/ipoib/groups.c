/* The interface's IP groups. Most kernels list those of IPv4 only in /proc. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tools/ipoib/stack.h"
#include "wire/cm_ip.h"

#define LINE_SIZE 256

/* Each takes a line, and the index of the interface that the last one was about. */
typedef bool line_reader(const char *line, unsigned long *index, struct in6_addr *group);

/* An interface has a line, and then each of its groups an indented one, as a number in hex. */
static bool read_ipv4(const char *line, unsigned long *index, struct in6_addr *group)
{
	if (line[0] == '\t')
		*group = ipv4_mapped((uint32_t)strtoul(line, NULL, 16));
	else
		*index = strtoul(line, NULL, 10);
	return line[0] == '\t';
}

/* The index, the name, and the group's bytes in hex. A scope of 1 stays within the host. */
static bool read_ipv6(const char *line, unsigned long *index, struct in6_addr *group)
{
	char digits[2 * sizeof(*group) + 1] = "";

	*index = strtoul(line, NULL, 10);
	if (sscanf(line, "%*s %*s %32s", digits) != 1)
		return false;
	for (size_t i = 0; i < sizeof(*group); i++)
		group->s6_addr[i] =
			(uint8_t)strtoul((char[]){ digits[2 * i], digits[2 * i + 1], 0 }, NULL, 16);
	return !IN6_IS_ADDR_MC_NODELOCAL(group);
}

static size_t read_groups(const struct stack *stack, const char *path, line_reader *read_line,
			  struct in6_addr *groups, size_t count)
{
	FILE *file = fopen(path, "re");
	unsigned long index = 0;
	char line[LINE_SIZE];
	struct in6_addr group;

	while (file && fgets(line, sizeof(line), file)) {
		if (read_line(line, &index, &group) && index == stack->index &&
		    ip_is_multicast(&group) && count++ < IPOIB_MAX_MEMBERSHIPS)
			groups[count - 1] = group;
	}
	if (file)
		fclose(file);
	return count;
}

size_t stack_groups(const struct stack *stack, struct in6_addr groups[IPOIB_MAX_MEMBERSHIPS])
{
	return read_groups(stack, "/proc/net/igmp6", read_ipv6, groups,
			   read_groups(stack, "/proc/net/igmp", read_ipv4, groups, 0));
}
