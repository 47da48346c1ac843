/*
 * Usage: mpirun collectives allreduce|alltoall BYTES
 *
 * Prints the median microseconds of one call, in which a rank has BYTES for each other.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/median.h"
#include "base/number.h"

#define MAX_CALLS 20000
#define TOTAL_BYTES ((uint64_t)256 << 20)

int main(int argc, char **argv)
{
	static uint64_t times_ns[MAX_CALLS];
	bool is_reduction = argc == 3 && !strcmp(argv[1], "allreduce");
	uint64_t size, calls;
	int rank, ranks, count;
	double *from, *to;

	if (argc != 3 || !(is_reduction || !strcmp(argv[1], "alltoall")) ||
	    !parse_number(argv[2], sizeof(double), TOTAL_BYTES, &size)) {
		fprintf(stderr, "usage: collectives allreduce|alltoall BYTES\n");
		return 2;
	}
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	MPI_Alloc_mem((MPI_Aint)size * ranks, MPI_INFO_NULL, &from);
	MPI_Alloc_mem((MPI_Aint)size * ranks, MPI_INFO_NULL, &to);
	memset(from, 0, size * (size_t)ranks);
	count = (int)(size / sizeof(double));
	calls = min_u64(TOTAL_BYTES / size, MAX_CALLS);
	for (uint64_t i = 0; i < calls; i++) {
		uint64_t start_ns = clock_now_ns();

		if (is_reduction)
			MPI_Allreduce(from, to, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
		else
			MPI_Alltoall(from, count, MPI_DOUBLE, to, count, MPI_DOUBLE,
				     MPI_COMM_WORLD);
		times_ns[i] = clock_now_ns() - start_ns;
	}
	if (!rank)
		printf("median %.3f\n", (double)median_u64(times_ns, calls) / NS_PER_US);
	MPI_Free_mem(from);
	MPI_Free_mem(to);
	return MPI_Finalize();
}
