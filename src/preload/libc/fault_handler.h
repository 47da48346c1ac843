/* Lets the adapter's copies survive a fault: see base/try_copy.h. */
#pragma once

/* Nothing is touched until this is first called. */
void fault_handler_install(void);
