/*
 * usage: allocation malloc|large|mmap REGIONS
 *
 * Prints the nanoseconds that it takes to get memory and give it back: 64 bytes from the heap, a
 * block so large that malloc() maps it, or a page by mmap(). Meanwhile other memory, on both sides
 * of that, is registered as so many regions. With none it needs no adapter.
 */
#include <malloc.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../examples/bugs/loopback.h"
#include "base/clock.h"
#include "base/number.h"

#define MAX_REGIONS 1000000
#define LARGE (256 << 10)
#define BATCH 1000
#define RUN_NS (300 * NS_PER_MS)

static void *map(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	must(memory != MAP_FAILED, "mmap");
	return memory;
}

static void use_heap(size_t size)
{
	void *volatile block = malloc(size);

	free(block);
}

static void use_mapping(size_t size)
{
	munmap(map(size), size);
}

/* Leaves a hole in the middle, where the kernel will put what is measured. */
static void register_pages(uint64_t count)
{
	const size_t page = (size_t)getpagesize(), hole = 2 * LARGE;
	const struct loopback loop = open_unconnected();
	char *memory = map(count * page + hole);

	munmap(memory + count / 2 * page, hole);
	for (uint64_t i = 0; i < count; i++)
		register_memory(&loop, memory + i * page + (i < count / 2 ? 0 : hole), page);
}

int main(int argc, char **argv)
{
	bool is_mapping = argc == 3 && !strcmp(argv[1], "mmap");
	bool is_large = argc == 3 && !strcmp(argv[1], "large");
	uint64_t regions, best_ns = UINT64_MAX;

	if (argc != 3 || !(is_mapping || is_large || !strcmp(argv[1], "malloc")) ||
	    !parse_number(argv[2], 0, MAX_REGIONS, &regions)) {
		fprintf(stderr, "usage: allocation malloc|large|mmap REGIONS, up to %d\n",
			MAX_REGIONS);
		return 2;
	}
	mallopt(M_MMAP_THRESHOLD, LARGE / 2);
	if (regions)
		register_pages(regions);
	for (uint64_t end_ns = clock_now_ns() + RUN_NS, start_ns;
	     (start_ns = clock_now_ns()) < end_ns;) {
		for (int i = 0; i < BATCH; i++)
			(is_mapping ? use_mapping : use_heap)(is_large ? LARGE : 64);
		best_ns = min_u64(best_ns, clock_now_ns() - start_ns);
	}
	printf("%.2f\n", (double)best_ns / BATCH);
	return 0;
}
