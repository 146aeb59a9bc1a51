/* What two processes say on their Unix socket: messages of one size, some with descriptors. First each sends a hello.
 */
#ifndef SDP_SHM_MESSAGE_H
#define SDP_SHM_MESSAGE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "sdp_core/base/reason.h"

/* With a proof; the listener's also with the board. Every version begins with these bytes. */
struct hello {
    char magic[8];
    uint32_t version, ring_size;
};

enum message_type {
    MESSAGE_RING = 1, /* doorbell 0 */
    MESSAGE_DOORBELL, /* with the socket that rings the sender's next doorbell */
    MESSAGE_CLAIM,    /* with a proof, and the memory for a channel */
    MESSAGE_ACCEPT,   /* with a proof */
    MESSAGE_DECLINE,
};

/* An answer repeats the claim, but for its type and the id. */
struct message {
    uint8_t type;
    uint8_t by_client; /* the claim is made by the TCP connection's client */
    uint16_t id;       /* the sender's for the channel, or the number of its doorbell */
    uint32_t serial;   /* of the claim */
    uint64_t key;      /* a hash of the connection's addresses */
};

enum { MESSAGE_SIZE = 16 };
_Static_assert(sizeof(struct hello) == MESSAGE_SIZE && sizeof(struct message) == MESSAGE_SIZE, "fixed by SHM_VERSION");

/* An epoll descriptor, a memfd, and a connected Unix socket. Each is -1 if absent. */
struct passed {
    int proof, memory, doorbell;
};

#define NOTHING_PASSED ((struct passed){-1, -1, -1})

/* Neither waits. 0 or a negative errno. */
long message_send(int link, const void *message, struct passed passed);
/* -EPIPE after a hang-up, and -EPROTO for nonsense. Unless it gives 0 the message stays unread. */
long message_receive(int link, void *message, struct passed *passed);
/* As that, but it leaves the message unread, and only says whether any unread message has descriptors. */
long message_peek(int link, void *message, bool *descriptors_wait);
/* Removes a message, and says whether it had descriptors. Closing those could block, unless we hold copies. */
bool message_skip(int link);

void passed_close(struct passed *passed);

struct hello hello_make(size_t ring_size);
enum reason hello_check(const struct hello *hello);

#endif
