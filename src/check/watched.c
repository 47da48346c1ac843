#include "check/watched.h"

struct engine *watched_engine;
struct list watched_contexts = { .next = &watched_contexts, .prev = &watched_contexts };
