/* Chooses the MTU or the rate that a query's selector asks for. */
#include "mgmt/sa/internal.h"

/* The enum ibv_rate of each rate in units of 100 Mbit/s, from the slowest up. */
static const struct {
	uint32_t rate;
	uint8_t code;
} rates[] = {
	{ 25, 2 },    { 50, 5 },    { 100, 3 },	  { 140, 11 },	{ 200, 6 },    { 250, 15 },
	{ 280, 19 },  { 300, 4 },   { 400, 7 },	  { 500, 20 },	{ 560, 12 },   { 600, 8 },
	{ 800, 9 },   { 1000, 16 }, { 1120, 13 }, { 1200, 10 }, { 1680, 14 },  { 2000, 17 },
	{ 3000, 18 }, { 4000, 21 }, { 6000, 22 }, { 8000, 23 }, { 12000, 24 },
};

uint8_t sa_rate_code(uint32_t rate)
{
	size_t i = ARRAY_SIZE(rates) - 1;

	while (i && rates[i].rate > rate)
		i--;
	return rates[i].code;
}

/* From 1, or 0 for a code that means nothing. */
static uint8_t rank_of_rate(uint8_t code)
{
	for (size_t i = 0; i < ARRAY_SIZE(rates); i++) {
		if (rates[i].code == code)
			return (uint8_t)(i + 1);
	}
	return 0;
}

uint8_t sa_choose_mtu(struct sa_selection wanted, uint8_t limit)
{
	if (!wanted.has_value)
		return limit;
	switch (wanted.has_selector ? wanted.selector : PATH_SELECTOR_EXACTLY) {
	case PATH_SELECTOR_GREATER:
		return limit > wanted.value ? limit : 0;
	case PATH_SELECTOR_LESS:
		return wanted.value ? (uint8_t)min_u32(limit, wanted.value - 1U) : 0;
	case PATH_SELECTOR_EXACTLY:
		return wanted.value <= limit ? wanted.value : 0;
	default:
		return limit;
	}
}

/* Ranks are in order, like MTUs. */
uint8_t sa_choose_rate(struct sa_selection wanted, uint8_t limit)
{
	uint8_t rank;

	wanted.value = rank_of_rate(wanted.value);
	rank = sa_choose_mtu(wanted, rank_of_rate(limit));
	return rank ? rates[rank - 1].code : 0;
}
