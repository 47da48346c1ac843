#include "preload/libc/redirect.h"

#include <string.h>
#include <sys/mman.h>

#include "base/sys.h"
#include "preload/libc/libc.h"

/* The code that a jump replaces is one word of this type, and so changes at once. */
#if defined(__x86_64__)

typedef uint64_t __attribute__((aligned(1), may_alias)) code_word;

#define LANDING_PAD 0xfa1e0ff3 /* endbr64 */
#define JUMP 0xe9
#define JUMP_SIZE 5
#define LOAD_RAX 0xb848
#define LOAD_R11 0xbb49
#define BREAKPOINT 0xcc

static bool is_diverted(code_word code)
{
	uint8_t first = (uint8_t)code;
	uint16_t pair = (uint16_t)code;

	/* A near, short or indirect jump, or the load of a far address. */
	if (first == JUMP || first == 0xeb || pair == 0x25ff || pair == LOAD_RAX ||
	    pair == LOAD_R11)
		return true;
	return memchr(&code, BREAKPOINT, JUMP_SIZE);
}

static void *jump_target(const code_word *entry)
{
	const char *bytes = (const char *)entry;

	if ((uint8_t)*entry == JUMP)
		return (char *)bytes + JUMP_SIZE + (int32_t)(*entry >> 8);
	return (uint16_t)*entry == LOAD_RAX ? u64_to_ptr(*(const code_word *)(bytes + 2)) : NULL;
}

static bool make_jump(code_word *code, intptr_t distance)
{
	distance -= JUMP_SIZE;
	*code = *code >> JUMP_SIZE * 8 << JUMP_SIZE * 8 | (uint64_t)(uint32_t)distance << 8 | JUMP;
	return distance == (int32_t)distance;
}

#elif defined(__aarch64__)

typedef uint32_t __attribute__((may_alias)) code_word;

#define LANDING_PAD 0xd503245f /* bti c */
#define BRANCH 0x14000000
#define BRANCH_RANGE (1 << 27)

static bool is_diverted(code_word code)
{
	/* A branch; a breakpoint; the top quarter of a far address, by movz. */
	return (code & 0xfc000000) == BRANCH || (code & 0xffe0001f) == 0xd4200000 ||
	       (code & 0xffe00000) == 0xd2e00000;
}

static void *jump_target(const code_word *entry)
{
	return NULL;
}

static bool make_jump(code_word *code, intptr_t distance)
{
	*code = BRANCH | (uint32_t)(distance / 4 & 0x3ffffff);
	return distance >= -BRANCH_RANGE && distance < BRANCH_RANGE;
}

#endif

/* An indirect call must still find the landing pad, where there is one. */
static code_word *entry_of(const void *function)
{
	uint32_t first;

	memcpy(&first, function, sizeof(first));
	return (code_word *)((char *)function + (first == LANDING_PAD ? sizeof(first) : 0));
}

bool redirect_is_present(const void *function)
{
	return is_diverted(*entry_of(function));
}

void *redirect_target(const void *function)
{
	return jump_target(entry_of(function));
}

/* Past the hooks of mman.c, which this file serves. */
static int protect(uintptr_t page, size_t size, int protection)
{
	int saved_errno = errno;
	int error = real_libc()->syscall(SYS_mprotect, page, size, (long)protection) ? -errno : 0;

	errno = saved_errno;
	return error;
}

int redirect(void *function, const void *replacement)
{
	code_word *entry = entry_of(function), code = *entry;
	uintptr_t page = (uintptr_t)entry & -(uintptr_t)getpagesize();
	size_t size = (uintptr_t)(entry + 1) - page;
	int error;

	if (!make_jump(&code, (intptr_t)replacement - (intptr_t)entry))
		return -ERANGE;
	error = protect(page, size, PROT_READ | PROT_WRITE | PROT_EXEC);
	if (error)
		return error;
	*(volatile code_word *)entry = code;
	__builtin___clear_cache((char *)entry, (char *)(entry + 1));
	protect(page, size, PROT_READ | PROT_EXEC);
	return 0;
}
