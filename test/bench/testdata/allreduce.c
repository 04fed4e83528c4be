/* Prints the mean time of a small MPI_Allreduce, in microseconds, and checks each sum. */
#include <mpi.h>
#include <stdio.h>

enum { WARM_UP = 20, ROUNDS = 3000 };

int main(int argc, char **argv)
{
	int rank, size;
	double start = 0;
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	for (int i = -WARM_UP; i < ROUNDS; i++) {
		int mine = i + rank, sum;
		if (i == 0)
			start = MPI_Wtime();
		MPI_Allreduce(&mine, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
		if (sum != size * i + size * (size - 1) / 2)
			MPI_Abort(MPI_COMM_WORLD, 1);
	}
	if (rank == 0)
		printf("allreduce %f\n", (MPI_Wtime() - start) / ROUNDS * 1e6);
	return MPI_Finalize();
}
