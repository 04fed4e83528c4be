/* An MPI job that checks every result: messages round a ring, collectives and one-sided operations. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { LARGEST = 1 << 21, BLOCK = 5000 };

static int rank, ranks;

static void require(int holds, const char *what, long where)
{
	if (holds)
		return;
	fprintf(stderr, "rank %d: %s is wrong at %ld\n", rank, what, where);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

static uint8_t byte_of(int sender, int size, int i)
{
	return (uint32_t)(i + 1) * (2 * (sender + size) + 1) * 2654435761u >> 24;
}

/* The sizes cover inline, copied and zero-copy transfers. */
static void pass_round_the_ring(void)
{
	static uint8_t out[LARGEST], in[LARGEST];
	int next = (rank + 1) % ranks, previous = (rank + ranks - 1) % ranks;

	for (int size = 1; size <= LARGEST; size = 3 * size + 1) {
		for (int i = 0; i < size; i++)
			out[i] = byte_of(rank, size, i);
		MPI_Sendrecv(out, size, MPI_BYTE, next, 0, in, size, MPI_BYTE, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		for (int i = 0; i < size; i++)
			require(in[i] == byte_of(previous, size, i), "a message", i);
	}
}

static void run_collectives(void)
{
	int *out = calloc(ranks * BLOCK, sizeof(int)), *in = calloc(ranks * BLOCK, sizeof(int));

	for (int i = 0; i < ranks * BLOCK; i++)
		out[i] = i * ranks + rank;
	MPI_Alltoall(out, BLOCK, MPI_INT, in, BLOCK, MPI_INT, MPI_COMM_WORLD);
	for (int i = 0; i < ranks * BLOCK; i++)
		require(in[i] == (rank * BLOCK + i % BLOCK) * ranks + i / BLOCK, "MPI_Alltoall", i);
	MPI_Allreduce(out, in, BLOCK, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	for (int i = 0; i < BLOCK; i++)
		require(in[i] == i * ranks * ranks + ranks * (ranks - 1) / 2, "MPI_Allreduce", i);
	free(out);
	free(in);
}

/* Each rank adds to rank 0's counter, and writes to its neighbour and reads that back. */
static void access_windows(void)
{
	enum { COUNTER, MAILBOX, WORDS };
	int64_t *words, one = 1, before, letter = 1000 + rank, copy;
	int next = (rank + 1) % ranks;
	MPI_Win window;

	MPI_Win_allocate(WORDS * sizeof(*words), sizeof(*words), MPI_INFO_NULL, MPI_COMM_WORLD, &words, &window);
	words[COUNTER] = words[MAILBOX] = 0;
	MPI_Win_fence(0, window);
	MPI_Put(&letter, 1, MPI_INT64_T, next, MAILBOX, 1, MPI_INT64_T, window);
	MPI_Fetch_and_op(&one, &before, MPI_INT64_T, 0, COUNTER, MPI_SUM, window);
	MPI_Win_fence(0, window);
	MPI_Get(&copy, 1, MPI_INT64_T, next, MAILBOX, 1, MPI_INT64_T, window);
	MPI_Win_fence(0, window);
	require(copy == letter, "MPI_Get", MAILBOX);
	require(words[MAILBOX] == 1000 + (rank + ranks - 1) % ranks, "MPI_Put", MAILBOX);
	require(before < ranks && words[COUNTER] == (rank == 0 ? ranks : 0), "MPI_Fetch_and_op", COUNTER);
	MPI_Win_free(&window);
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	pass_round_the_ring();
	run_collectives();
	access_windows();
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank == 0)
		printf("%d ranks checked their results\n", ranks);
	return MPI_Finalize();
}
