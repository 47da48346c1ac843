#include "base/restartable.h"

#if defined(__x86_64__)

#include <linux/rseq.h>

#include "base/try_copy.h"

/* A debugger that steps through a sequence would restart it for ever. */
#define MAX_STARTS 16

/* Where glibc has each thread's struct rseq. Being weak, they tie the library to no loader. */
extern const ptrdiff_t __rseq_offset __attribute__((weak, visibility("default")));
extern const unsigned int __rseq_size __attribute__((weak, visibility("default")));

/* What try_copy() has no argument and no result for. */
static _Thread_local struct {
	void *const *permit;
	bool is_done;
} attempt __attribute__((tls_model("initial-exec")));

static struct rseq *own_area(void)
{
	return (void *)((char *)__builtin_thread_pointer() + __rseq_offset);
}

bool restartable_is_available(void)
{
	return &__rseq_size && __rseq_size &&
	       (int32_t)__atomic_load_n(&own_area()->cpu_id, __ATOMIC_RELAXED) >= 0;
}

/*
 * The data at 3 is a struct rseq_cs. The kernel sends a thread that it has interrupted between 1
 * and 2 on to 4, which has to follow glibc's signature. Only the last of @instructions may have an
 * effect that cannot be repeated. The rest of the arguments are their operands.
 */
#define RUN_SEQUENCE(instructions, ...)                                                         \
	do {                                                                                    \
		unsigned int starts = MAX_STARTS;                                               \
                                                                                                \
		__asm__ volatile(".pushsection .data.rel.ro.local, \"aw\"\n"                    \
				 ".balign 32\n"                                                 \
				 "3: .quad 0, 1f, 2f - 1f, 4f\n"                                \
				 ".popsection\n"                                                \
				 "0: lea 3b(%%rip), %%r11\n"                                    \
				 "mov %%r11, %[current]\n"                                      \
				 "1: cmpq $0, %[permit]\n"                                      \
				 "je 5f\n" instructions "\n"                                    \
				 "2: jmp 6f\n"                                                  \
				 "ud1 0x53053053(%%rip), %%edi\n"                               \
				 "4: dec %[starts]\n"                                           \
				 "jnz 0b\n"                                                     \
				 "5: xor %[starts], %[starts]\n"                                \
				 "6:"                                                           \
				 : [starts] "+&r"(starts), [current] "=m"(own_area()->rseq_cs), \
				   __VA_ARGS__                                                  \
				 : [permit] "m"(*attempt.permit)                                \
				 : "r11", "cc", "memory");                                      \
		attempt.is_done = starts;                                                       \
	} while (0)

#define MOVE_WORD(register)                                                                 \
	RUN_SEQUENCE("mov (%%rsi), %%" register "; mov %%" register ", (%%rdi)", "+&D"(to), \
		     "+&S"(from), "+&c"(length))

/* A string move keeps its place in its registers, and so goes on where it was interrupted. */
static void *copy(void *to, const void *from, size_t length)
{
	if (length == sizeof(uint64_t))
		MOVE_WORD("rcx");
	else if (length == sizeof(uint32_t))
		MOVE_WORD("ecx");
	else if (length == sizeof(uint16_t))
		MOVE_WORD("cx");
	else
		RUN_SEQUENCE("rep movsb", "+&D"(to), "+&S"(from), "+&c"(length));
	return NULL;
}

static void *change_word(void *word, const void *argument, size_t length)
{
	struct word_change *change = (struct word_change *)argument;
	uint64_t operand = change->operand, found = change->compare;

	if (change->is_addition)
		RUN_SEQUENCE("lock xadd %%rsi, (%%rdi)", "+&D"(word), "+&S"(operand));
	else
		RUN_SEQUENCE("lock cmpxchg %%rsi, (%%rdi)", "+&D"(word), "+&S"(operand),
			     "+&a"(found));
	change->original = change->is_addition ? operand : found;
	return NULL;
}

static bool run(void *const *permit, void *to, const void *from, size_t length,
		copy_function *function)
{
	attempt.permit = permit;
	return restartable_is_available() && try_copy(to, from, length, function) &&
	       attempt.is_done;
}

bool restartable_copy(void *const *permit, void *to, const void *from, size_t length)
{
	return run(permit, to, from, length, copy);
}

bool restartable_change(void *const *permit, uint64_t *word, struct word_change *change)
{
	return run(permit, word, change, sizeof(*word), change_word);
}

#else

bool restartable_is_available(void)
{
	return false;
}

bool restartable_copy(void *const *permit, void *to, const void *from, size_t length)
{
	return false;
}

bool restartable_change(void *const *permit, uint64_t *word, struct word_change *change)
{
	return false;
}

#endif
