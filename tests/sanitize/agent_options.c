/*
 * Linked into an agent that is built with a sanitizer. It starts with no environment and no stderr,
 * so it has to be told here to leave its reports where scripts/sanitize looks for them.
 */
#define OPTIONS(tool, text)                                                                 \
	const char *__##tool##_default_options(void);                                       \
	__attribute__((visibility("default"))) const char *__##tool##_default_options(void) \
	{                                                                                   \
		return text;                                                                \
	}

OPTIONS(asan, "handle_abort=1 log_path='" REPORTS "/agent'")
OPTIONS(tsan, "log_path='" REPORTS "/agent'")
/* Beside AddressSanitizer, gcc's UBSan ignores log_path. An abort gets its stack into the log. */
OPTIONS(ubsan, "abort_on_error=1")
