/* usage: mpi_ring MESSAGE_KIB OUTPUT_KIB [FILE]
 * Each rank passes that much to the next (MPI's own traffic), and the last prints that much (launch traffic).
 * Then they wait while the file exists. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PIECE_KIB = 16, PIECE = PIECE_KIB * 1024 };

int main(int argc, char **argv)
{
    static char sent[PIECE], received[PIECE];
    int rank, size;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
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
    while (argc > 3 && access(argv[3], F_OK) == 0)
        usleep(100000);
    return MPI_Finalize();
}
