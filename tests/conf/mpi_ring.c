/* usage: mpi_ring MESSAGE_KIB OUTPUT_KIB [BEFORE AFTER]
 * Each rank passes that much to the next (MPI's own traffic), and the last prints that much (launch traffic).
 * Before and after, they only chat, for as long as that file exists. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PIECE_KIB = 16, PIECE = PIECE_KIB * 1024 };

/* Rank 0's view goes round the ring. */
static void chat_while_exists(const char *file, int rank, int size)
{
    for (int exists = 1; exists; usleep(20000)) {
        exists = access(file, F_OK) == 0;
        if (rank == 0)
            MPI_Send(&exists, 1, MPI_INT, 1 % size, 1, MPI_COMM_WORLD);
        MPI_Recv(&exists, 1, MPI_INT, (rank + size - 1) % size, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank != 0)
            MPI_Send(&exists, 1, MPI_INT, (rank + 1) % size, 1, MPI_COMM_WORLD);
    }
}

int main(int argc, char **argv)
{
    static char sent[PIECE], received[PIECE];
    int rank, size;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (argc > 4)
        chat_while_exists(argv[3], rank, size);
    for (long piece = 0; piece < strtol(argv[1], NULL, 10) / PIECE_KIB; piece++) {
        memset(sent, (char)piece, sizeof sent);
        MPI_Sendrecv(sent, PIECE, MPI_CHAR, (rank + 1) % size, 0, received, PIECE, MPI_CHAR, (rank + size - 1) % size,
                     0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (memcmp(sent, received, PIECE) != 0)
            MPI_Abort(MPI_COMM_WORLD, 1);
    }
    for (long line = 0; rank == size - 1 && line < strtol(argv[2], NULL, 10); line++)
        printf("%01023ld\n", line);
    fflush(stdout);
    if (argc > 4)
        chat_while_exists(argv[4], rank, size);
    return MPI_Finalize();
}
