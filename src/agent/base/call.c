#include "agent/base/call.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void call_explain(struct call *call, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(call->reply.body, sizeof(call->reply.body), format, arguments);
	va_end(arguments);
	call->reply.size = strlen(call->reply.body);
}
