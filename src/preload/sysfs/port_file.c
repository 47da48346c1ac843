#include "preload/sysfs/port_file.h"

#include <stdio.h>
#include <string.h>

#include "base/sys.h"
#include "preload/sysfs/sysfs.h"

struct profile_text port_file_read(const struct rail *port, const char *name)
{
	char path[sizeof(struct profile_text)];
	struct profile_text text = { "" };
	int fd;

	snprintf(path, sizeof(path), "/sys/class/infiniband/%s/ports/%u/%s", port->spec.device,
		 rail_port_num(port->spec.rail), name);
	fd = (int)sys_call(openat, AT_FDCWD, SYSFS_PATH(path), O_RDONLY | O_CLOEXEC);
	if (fd >= 0)
		sys_read(fd, text.bytes, sizeof(text.bytes) - 1);
	sys_close(fd);
	text.bytes[strcspn(text.bytes, "\n")] = '\0';
	return text;
}
