/* Every byte is a function of its offset, direction and connection, so each one is checked where it arrives. */
#ifndef SDP_TESTS_PAYLOAD_H
#define SDP_TESTS_PAYLOAD_H

#include <stddef.h>

#include "tests/support/check.h"

enum { INBOX_SIZE = 2 * MIB };
extern char inbox[INBOX_SIZE];

/* The next bytes of the current connection: in `buffer`, or in one that lasts until this thread's next call. */
void write_outgoing(void *buffer, long size);
char *outgoing(long size);
long count_sent(long size);

void check_peeked(const void *data, long size);
long check_received(const void *data, long size);
void check_echo(const void *data, long size);
void count_skipped(long size);

/* `call` sends from outgoing(), or receives into inbox, exactly `size` bytes. */
#define SENDS(call, size) count_sent(EXPECT(call, size))
#define RECEIVES(call, size) check_received(inbox, EXPECT(call, size))

/* Send or receive exactly `size` bytes, on a blocking or a non-blocking socket. */
void give(int fd, long size);
void take(int fd, long size);
#define GIVE(fd, size) (HERE, give(fd, size))
#define TAKE(fd, size) (HERE, take(fd, size))

/* Receives until recv returns 0 or -1, and returns that. */
long take_rest(int fd);
/* Sends until EAGAIN, and returns the count. */
long fill(int fd);
int unread_bytes(int fd);

#endif
