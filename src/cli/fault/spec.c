#include "cli/fault/spec.h"

#include <string.h>

#include "base/append.h"
#include "base/log.h"

bool spec_parse(struct packet_faults *faults, const char *spec, const struct settings *settings)
{
	struct injection injection = settings->injection;
	const char *accepted = injection_parse(&injection, spec);

	if (accepted) {
		log_error("set is given '%.100s', but takes %s", spec, accepted);
		return false;
	}
	if (injection.is_lazy || injection.exact_count) {
		log_error("set is given '%.100s', but takes only drop=, reorder=, duplicate=, "
			  "corrupt=, delay= and rate=; give the rest to `verbena run --fault`",
			  spec);
		return false;
	}
	*faults = injection.packets;
	if (injection_lacks_seed(&injection))
		faults->seed = injection_choose_seed();
	return true;
}

/* The parser takes no exponent. */
static void append_amount(struct spec_text *text, const char *name, double value, const char *unit)
{
	size_t length;

	if (value <= 0)
		return;
	append_text(text->bytes, sizeof(text->bytes), "%s%s=%.6f", *text->bytes ? "," : "", name,
		    value);
	for (length = strlen(text->bytes); text->bytes[length - 1] == '0';)
		length--;
	text->bytes[length - (text->bytes[length - 1] == '.')] = '\0';
	append_text(text->bytes, sizeof(text->bytes), "%s", unit);
}

struct spec_text spec_text(const struct packet_faults *faults)
{
	const double percent = (double)CERTAINTY / 100;
	struct spec_text text = { "" };

	append_amount(&text, "drop", (double)faults->drop / percent, "%");
	append_amount(&text, "reorder", (double)faults->reorder / percent, "%");
	append_amount(&text, "duplicate", (double)faults->duplicate / percent, "%");
	append_amount(&text, "corrupt", (double)faults->corrupt / percent, "%");
	append_amount(&text, "delay", (double)faults->delay_ns / NS_PER_US, "us");
	append_amount(&text, "rate", (double)faults->rate / 1e6, "Mbit");
	return text;
}
