/*
 * usage: cache [unwatched]
 *
 * Two ranks allocate, exchange and free a buffer, again and again. It comes back at the same
 * address with other pages, so a registration cache that misses the free() sends stale data.
 */
#include <dlfcn.h>
#include <malloc.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ROUNDS 10
#define SIZE (4 << 20)

/* Returns how many rounds delivered wrong data. */
static int exchange(int rank, int first_value)
{
	int stale = 0;

	for (int value = first_value; value < first_value + ROUNDS; value++) {
		unsigned char *buffer = malloc(SIZE);

		if (!buffer)
			abort();
		if (rank) {
			MPI_Recv(buffer, SIZE, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		} else {
			memset(buffer, value, SIZE);
			MPI_Send(buffer, SIZE, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
		}
		stale += buffer[SIZE / 2] != value;
		free(buffer);
	}
	return stale;
}

/* Has UCX leave it to the program to report unmapped memory, which this one never does. */
static void switch_invalidation_off(void)
{
	const int vm_unmapped = 1 << 17;
	void (*set_external_event)(int events);

	*(void **)&set_external_event =
		dlsym(dlopen("libucs.so.0", RTLD_NOW), "ucm_set_external_event");
	if (!set_external_event)
		exit(1);
	set_external_event(vm_unmapped);
}

int main(int argc, char **argv)
{
	int rank, stale;

	if (argc > 1)
		switch_invalidation_off();
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);

	/* Meson has malloc() touch each block, which the receiver is not to. */
	mallopt(M_PERTURB, 0);
	/* First by munmap(), then by trimming the heap. */
	mallopt(M_MMAP_THRESHOLD, SIZE / 2);
	stale = exchange(rank, 1);
	mallopt(M_MMAP_THRESHOLD, SIZE * 2);
	stale += exchange(rank, 1 + ROUNDS);
	if (rank)
		printf("%d of %d rounds were stale\n", stale, 2 * ROUNDS);
	MPI_Finalize();
	return 0;
}
