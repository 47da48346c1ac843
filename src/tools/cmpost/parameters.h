/* What `verbena cmpost` hands to its program, as decimal arguments in this order. */
#pragma once

#define CMPOST_PROGRAM "verbena-cmpost"

enum parameter {
	PARAMETER_IS_CLIENT,
	PARAMETER_CONNECTIONS,
	PARAMETER_SIZE,
	PARAMETER_COUNT,
	PARAMETER_CM_TIMEOUT,
	PARAMETER_SERVICE,
	/* Where the server is. Each is 0 if it was not given. */
	PARAMETER_LID,
	PARAMETER_GUID,
	PARAMETER_ADDRESS, /* IPv4, in network order. */
	PARAMETER_TOTAL,
};
