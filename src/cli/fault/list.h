/* How `verbena fault list` shows what is in force. */
#pragma once

#include "control/protocol/fault.h"

void fault_list_print(const struct fault_list *list);
/* Returns false, having said why, if memory is short. */
bool fault_list_print_json(const struct fault_list *list);
