/* The events that wait on a channel, each of which is on its id's list too. */
#pragma once

#include "device/cm/client.h"

struct cm_event {
	struct list in_channel;
	struct list in_id;
	struct cm_id *id;
	struct cm_notice notice;
	struct cm_local_event local;
};

void cm_event_remove(struct cm_event *event);
