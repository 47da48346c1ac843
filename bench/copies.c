/*
 * Usage: copies ring|halves BYTES
 *
 * The limits of moving one message again and again between the private memory of two processes,
 * with no protocol. Prints GB/s. With "ring", one copies pieces into a shared ring while the other
 * copies them out. With "halves", each has the kernel copy one half of every message, once.
 */
#include <err.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/number.h"
#include "link/ring/ring.h"

#define TOTAL_BYTES ((uint64_t)2 << 30)
#define MAX_MESSAGE ((uint64_t)64 << 20)
#define PIECE ((uint64_t)RING_MAX_PAYLOAD)
#define SPAN ((uint64_t)RING_NARROW_BYTES)
/* A side that spins cannot see that the other has died. */
#define TIME_LIMIT_S 30

static struct shared {
	_Alignas(2 * CACHE_LINE) _Atomic uint64_t written;
	_Alignas(2 * CACHE_LINE) _Atomic uint64_t taken;
	_Alignas(2 * CACHE_LINE) _Atomic unsigned int arrivals;
	_Alignas(4096) uint8_t bytes[SPAN];
} * shared;

/* At the same address in both processes. */
static uint8_t *message;
static uint64_t size;

static void meet(unsigned int meeting)
{
	shared->arrivals++;
	while (shared->arrivals < 2 * meeting)
		cpu_relax();
}

static void fill_ring(void)
{
	for (uint64_t done = 0, taken = 0; done < TOTAL_BYTES; done += PIECE) {
		while (done + PIECE - taken > SPAN)
			taken = shared->taken;
		memcpy(shared->bytes + done % SPAN, message + done % size, PIECE);
		atomic_store_explicit(&shared->written, done + PIECE, memory_order_release);
	}
}

static void drain_ring(void)
{
	for (uint64_t done = 0, written = 0; done < TOTAL_BYTES; done += PIECE) {
		while (written == done)
			written = shared->written;
		memcpy(message + done % size, shared->bytes + done % SPAN, PIECE);
		atomic_store_explicit(&shared->taken, done + PIECE, memory_order_release);
	}
}

static void copy_half(pid_t peer, bool is_sender)
{
	const struct iovec half = { message + (is_sender ? 0 : size / 2), size / 2 };

	for (uint64_t done = 0; done < TOTAL_BYTES; done += size) {
		if ((is_sender ? process_vm_writev : process_vm_readv)(peer, &half, 1, &half, 1,
								       0) < 0)
			err(EXIT_FAILURE, "cannot copy between processes");
	}
}

int main(int argc, char **argv)
{
	bool is_ring = argc == 3 && !strcmp(argv[1], "ring");
	uint64_t start_ns;
	pid_t child;

	if (argc != 3 || !(is_ring || !strcmp(argv[1], "halves")) ||
	    !parse_number(argv[2], PIECE, MAX_MESSAGE, &size) || size % PIECE)
		errx(2, "usage: copies ring|halves BYTES, a multiple of 32 KiB up to 64 MiB");
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	message = aligned_alloc(4096, size);
	child = shared != MAP_FAILED && message ? fork() : -1;
	if (child < 0)
		err(EXIT_FAILURE, "cannot start a second process");
	alarm(TIME_LIMIT_S);
	/* Yama lets a child read its parent only by invitation. */
	prctl(child ? PR_SET_PTRACER : PR_SET_PDEATHSIG, child ? child : SIGKILL);
	memset(message, 1, size);
	meet(1);
	start_ns = clock_now_ns();
	if (is_ring)
		(child ? fill_ring : drain_ring)();
	else
		copy_half(child ? child : getppid(), child);
	meet(2);
	if (!child)
		return EXIT_SUCCESS;
	printf("%.3f\n", (double)TOTAL_BYTES / (double)(clock_now_ns() - start_ns));
	return waitpid(child, NULL, 0) < 0;
}
