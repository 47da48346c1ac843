#include "agent/base/call.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

int refuse(struct call *call, int error, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(call->reply.body, sizeof(call->reply.body), format, arguments);
	va_end(arguments);
	call->reply.size = strlen(call->reply.body);
	return error;
}
