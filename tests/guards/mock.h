/* The shm handshake written a second time, in raw system calls, so that a case can play a peer or a stranger. */
#ifndef SDP_TESTS_MOCK_H
#define SDP_TESTS_MOCK_H

#include <sys/un.h>

#include "sdp_core/shm/layout.h"
#include "sdp_core/shm/message.h"
#include "tests/support/tools.h"

enum { RING_SIZE = SHM_SMALLEST_RING, MEMORY_SIZE = SHM_HEADER_SIZE + 2 * RING_SIZE };
enum { ALL_SEALS = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL };
/* More data calls than the default move_after. */
enum { BUSY_CALLS = 40 };

struct meeting_point {
    struct sockaddr_un name;
    socklen_t size;
};

struct greeting {
    uint32_t version, ring_size;
    int proof, memory; /* -1 if absent; the memory is the board */
};

/* The mock as the library's peer. */
struct mock_peer {
    int link, side;
    int board_fd, doorbell; /* the library's first */
    struct board *board;
};

/* `fd` is the near end of a connection on 127.0.0.1. */
struct meeting_point meeting_point_of(int fd);
int listen_at(const struct meeting_point *point);
/* These two wait for the other party. */
int dial(const struct meeting_point *point);
int answer(int listener);

int make_proof(int socket, int link);
int make_memory(long size, int seals);
void greet(int link, struct greeting greeting);
struct greeting await_greeting(int link);
/* The other party hangs up with not a byte said. */
void expect_hang_up(int link);

/* Each of `first` and `second` may be -1. Gives sendmsg's result. */
long send_passing(int link, const void *message, int first, int second);
/* The next message that is about a claim. */
struct message await_message(int link, int passed[2]);

void *map_shared(int memory, size_t size);
/* Dials where the library listens for `fd`, whose other end is `raw_end`. */
struct mock_peer meet(int fd, int raw_end);
/* After the hellos. */
void exchange_doorbells(struct mock_peer *peer);
uint64_t key_of(int fd);
/* Claims the other end of `fd`, and gives the answer. */
struct message claim(const struct mock_peer *peer, int fd, int proof, int memory);
/* Rings for that channel of the library's, on doorbells 0 and 1. */
void ring_channel(const struct mock_peer *peer, unsigned id);

/* A connection of this process with itself. The library sees the end that is returned, and not *raw_end. */
int connect_to_raw_end(int *raw_end);
void send_single_bytes(int fd, long count);

/* From now on the library's log is kept for count_logged. */
void capture_log(void);
int count_logged(const char *text);

void keep_a_thread_waiting(void);

#endif
