/* usage: mpi_all_to_all [BYTES ROUNDS]...
 * In each round every rank sends a block of that size to every other, and checks those that it gets. */
#include <mpi.h>
#include <stdlib.h>

static void exchange(int words, int rounds)
{
    int rank, size;

    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int all = words * size;
    int *sent = calloc((size_t)all, sizeof(int)), *received = calloc((size_t)all, sizeof(int));
    for (int round = 0; round < rounds; round++) {
        for (int i = 0; i < all; i++)
            sent[i] = round + rank * all + i;
        MPI_Alltoall(sent, words, MPI_INT, received, words, MPI_INT, MPI_COMM_WORLD);
        for (int i = 0; i < all; i++)
            if (received[i] != round + i / words * all + rank * words + i % words)
                MPI_Abort(MPI_COMM_WORLD, 1);
    }
    free(sent);
    free(received);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    for (int i = 1; i + 1 < argc; i += 2)
        exchange((int)(strtoul(argv[i], NULL, 10) / sizeof(int)), (int)strtol(argv[i + 1], NULL, 10));
    return MPI_Finalize();
}
