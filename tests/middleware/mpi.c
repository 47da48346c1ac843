/* An MPI program that checks every element of its collectives and one-sided operations. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define INCREMENTS 10

static int rank, ranks;

/* Element @index of what @from has for @to. */
static long element(int from, int to, int index)
{
	return ((long)index * ranks + from) * ranks + to + 1;
}

static void expect(const char *operation, long got, long wanted)
{
	if (got == wanted)
		return;
	fprintf(stderr, "rank %d: %s gave %ld, not %ld\n", rank, operation, got, wanted);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

static void fill(long *block, int count, int from, int to)
{
	for (int i = 0; i < count; i++)
		block[i] = element(from, to, i);
}

static void expect_block(const char *operation, const long *block, int count, int from, int to)
{
	for (int i = 0; i < count; i++)
		expect(operation, block[i], element(from, to, i));
}

/* @block must be the sum of what all ranks have for rank 0. */
static void expect_sum(const char *operation, const long *block, int count)
{
	for (int i = 0; i < count; i++) {
		long sum = 0;

		for (int from = 0; from < ranks; from++)
			sum += element(from, 0, i);
		expect(operation, block[i], sum);
	}
}

static long *allocate(size_t count)
{
	long *memory = calloc(count, sizeof(*memory));

	if (!memory)
		abort();
	return memory;
}

static void check_collectives(int count)
{
	size_t stride = (size_t)count;
	long *out = allocate(stride * ranks), *in = allocate(stride * ranks);

	fill(in, count, rank, 1);
	MPI_Bcast(in, count, MPI_LONG, ranks - 1, MPI_COMM_WORLD);
	expect_block("MPI_Bcast", in, count, ranks - 1, 1);

	fill(out, count, rank, 0);
	MPI_Allreduce(out, in, count, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
	expect_sum("MPI_Allreduce", in, count);

	MPI_Allgather(out, count, MPI_LONG, in, count, MPI_LONG, MPI_COMM_WORLD);
	for (int from = 0; from < ranks; from++)
		expect_block("MPI_Allgather", in + from * stride, count, from, 0);

	for (int to = 0; to < ranks; to++)
		fill(out + to * stride, count, rank, to);
	MPI_Alltoall(out, count, MPI_LONG, in, count, MPI_LONG, MPI_COMM_WORLD);
	for (int from = 0; from < ranks; from++)
		expect_block("MPI_Alltoall", in + from * stride, count, from, rank);
	free(out);
	free(in);
}

static MPI_Win open_window(long *memory, int count)
{
	MPI_Win window;

	MPI_Win_create(memory, count * (MPI_Aint)sizeof(long), sizeof(long), MPI_INFO_NULL,
		       MPI_COMM_WORLD, &window);
	return window;
}

static void check_put_and_get(int count)
{
	int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;
	long *exposed = allocate(count), *local = allocate(count);
	MPI_Win window = open_window(exposed, count);

	fill(local, count, rank, next);
	MPI_Win_fence(0, window);
	MPI_Put(local, count, MPI_LONG, next, 0, count, MPI_LONG, window);
	MPI_Win_fence(0, window);
	expect_block("MPI_Put", exposed, count, previous, rank);

	MPI_Get(local, count, MPI_LONG, previous, 0, count, MPI_LONG, window);
	MPI_Win_fence(0, window);
	expect_block("MPI_Get", local, count, (previous + ranks - 1) % ranks, previous);
	MPI_Win_free(&window);
	free(exposed);
	free(local);
}

static void check_accumulate(int count)
{
	long *exposed = allocate(count), *local = allocate(count);
	MPI_Win window = open_window(exposed, count);

	fill(local, count, rank, 0);
	MPI_Win_fence(0, window);
	MPI_Accumulate(local, count, MPI_LONG, 0, 0, count, MPI_LONG, MPI_SUM, window);
	MPI_Win_fence(0, window);
	if (rank == 0)
		expect_sum("MPI_Accumulate", exposed, count);
	MPI_Win_free(&window);
	free(exposed);
	free(local);
}

/* Each ticket must be drawn once, and exactly one rank must win the swap. */
static void check_atomics(void)
{
	const long zero = 0, one = 1, tickets = (long)ranks * INCREMENTS;
	long exposed[2] = { 0 }, mine[2] = { 0 }, sums[2], old;
	MPI_Win window = open_window(exposed, 2);

	MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
	for (int i = 0; i < INCREMENTS; i++) {
		MPI_Fetch_and_op(&one, &old, MPI_LONG, 0, 0, MPI_SUM, window);
		MPI_Win_flush(0, window);
		mine[0] += old;
	}
	MPI_Compare_and_swap(&one, &zero, &old, MPI_LONG, 0, 1, window);
	MPI_Win_unlock(0, window);
	mine[1] = old == 0;

	MPI_Allreduce(mine, sums, 2, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
	expect("MPI_Fetch_and_op", sums[0], tickets * (tickets - 1) / 2);
	expect("MPI_Compare_and_swap", sums[1], 1);
	MPI_Win_free(&window);
}

int main(int argc, char **argv)
{
	/* For the inline, the buffered and the rendezvous protocol. */
	static const int counts[] = { 1, 500, 32768 };

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	for (size_t i = 0; i < sizeof(counts) / sizeof(counts[0]); i++) {
		check_collectives(counts[i]);
		check_put_and_get(counts[i]);
		check_accumulate(counts[i]);
	}
	check_atomics();
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank == 0)
		printf("%d ranks passed\n", ranks);
	return MPI_Finalize();
}
