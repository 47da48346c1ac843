/* What libibcm and libibat share. */
#pragma once

#include <infiniband/sa.h>

#include "preload/ucma/cm_export.h"

/* The version scripts give these their versions. */
#define EXPORT __attribute__((visibility("default")))

/* Returns NULL, with errno set and the remedy printed, if the program is not on the adapter. */
const struct cm_export *compat_manager(const char *library);

struct path_record path_from_user(const struct ibv_sa_path_rec *path);
struct ibv_sa_path_rec path_to_user(const struct path_record *path);
