/* Small helpers that the language lacks. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define CACHE_LINE 64

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define container_of(ptr, type, member) ((type *)(void *)((char *)(ptr)-offsetof(type, member)))

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

#define PRINTF_LIKE(string, first) __attribute__((format(printf, string, first)))

static inline uint32_t min_u32(uint32_t a, uint32_t b)
{
	return a < b ? a : b;
}

static inline uint32_t max_u32(uint32_t a, uint32_t b)
{
	return a > b ? a : b;
}

static inline uint64_t min_u64(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

/* @alignment is a power of two. */
static inline size_t align_up(size_t value, size_t alignment)
{
	return (value + alignment - 1) & ~(alignment - 1);
}

/* The smallest power of two that is at least @value, which is at most 2^31. */
static inline uint32_t round_up_pow2(uint32_t value)
{
	return value <= 1 ? 1 : 1U << (32 - __builtin_clz(value - 1));
}

/* Whether [start, start + length) lies within [base, base + size). No sum can overflow. */
static inline bool range_within(uint64_t start, uint64_t length, uint64_t base, uint64_t size)
{
	return start >= base && length <= size && start - base <= size - length;
}

/* Verbs and the kernel's interfaces carry addresses as integers. */
static inline void *u64_to_ptr(uint64_t address)
{
	return (void *)(uintptr_t)address; /* NOLINT(performance-no-int-to-ptr) */
}

/* Starts to take a line from other cores. gcc's builtin would do that only with -mprfchw. */
static inline void prefetch_for_writing(const void *line)
{
#if defined(__x86_64__)
	__asm__ volatile("prefetchw %0" : : "m"(*(const char *)line));
#else
	__builtin_prefetch(line, 1);
#endif
}

/* Tells the core that this is a spin loop. */
static inline void cpu_relax(void)
{
#if defined(__x86_64__)
	__builtin_ia32_pause();
#elif defined(__aarch64__)
	/* On most cores "yield" takes no time, which would cut counted spins short. */
	__asm__ volatile("isb");
#endif
}
