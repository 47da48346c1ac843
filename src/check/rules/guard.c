/*
 * A copy by the kernel cannot fault, but costs several times what a small message does. A thread of
 * the program can instead ask the kernel, with a call that does nothing else, whether the page is
 * there: it cannot unmap it itself before the copy. The library's thread has no such assurance.
 */
#include "check/rules/guard.h"

#include <stdlib.h>
#include <string.h>

#include "base/sys.h"
#include "check/caller.h"

/* No page is smaller. */
#define PAGE 4096U

static struct key_table plain;
static bool has_probes;
static void (*announce_write)(uintptr_t address, size_t length);

/* Proving that takes twice as long as proving a page readable, and programs seldom change it. */
static uintptr_t writable_pages[4096];

/* The kernel reads the set before it finds that there is no such operation. */
static long probe(uintptr_t address)
{
	return sys_call(rt_sigprocmask, -1, address, NULL, sizeof(uint64_t));
}

/* An emulator may look at the operation first, and Valgrind complains of every probe. */
static bool probes_work(void)
{
	const char *preloads = getenv("LD_PRELOAD");

	return !(preloads && strstr(preloads, "/vgpreload_")) && probe(sizeof(uint64_t)) == -EFAULT;
}

static bool is_readable(uintptr_t page)
{
	struct caller *caller = this_caller;

	if (page && page == caller->readable_page)
		return true;
	if (!page || probe(page) != -EINVAL)
		return false;
	if (caller->is_posting)
		caller->readable_page = page;
	return true;
}

static bool is_writable(uintptr_t address)
{
	uintptr_t page = address - address % PAGE;
	uintptr_t *known = &writable_pages[page / PAGE % ARRAY_SIZE(writable_pages)];

	if (*known == page)
		return is_readable(page);
	if (!plain.is_writable(u64_to_ptr(address & ~(uintptr_t)3), sizeof(uint32_t)))
		return false;
	*known = page;
	return true;
}

/* How many of the @length bytes at @address lie in its page. */
static size_t within_page(const void *address, size_t length)
{
	return min_u64(length, PAGE - (uintptr_t)address % PAGE);
}

bool guard_read(void *to, const void *from, size_t length)
{
	uint8_t *out = to;
	const uint8_t *in = from;

	while (length && has_probes && this_caller && is_readable((uintptr_t)in / PAGE * PAGE)) {
		size_t piece = within_page(in, length);

		memcpy(out, in, piece);
		out += piece;
		in += piece;
		length -= piece;
	}
	return !length || plain.read_safely(out, in, length);
}

static bool guard_write(void *to, const void *from, size_t length)
{
	uint8_t *out = to;
	const uint8_t *in = from;

	announce_write((uintptr_t)to, length);
	while (length && has_probes && this_caller && is_writable((uintptr_t)out)) {
		size_t piece = within_page(out, length);

		key_copy_in_order(out, in, piece);
		out += piece;
		in += piece;
		length -= piece;
	}
	return !length || plain.write_safely(out, in, length);
}

static bool guard_atomic(void *address, size_t length)
{
	announce_write((uintptr_t)address, length);
	return plain.is_writable(address, length);
}

void guard_install(struct key_table *table, void (*before_write)(uintptr_t address, size_t length))
{
	if (table->read_safely == guard_read)
		return;
	plain = *table;
	has_probes = probes_work();
	announce_write = before_write;
	table->read_safely = guard_read;
	table->write_safely = guard_write;
	table->is_writable = guard_atomic;
}

void guard_expire(void)
{
	memset(writable_pages, 0, sizeof(writable_pages));
}

void guard_begin_post(void)
{
	if (this_caller)
		this_caller->is_posting = true;
}

void guard_end_call(void)
{
	struct caller *caller = caller_get();

	if (caller) {
		caller->is_posting = false;
		caller->readable_page = 0;
	}
}
