/* For `verbena explore`: writes down the first call from each place that --fault could fail. */
#pragma once

/* Does nothing unless ENV_CALL_LOG names a file. */
void call_log_start(void);
