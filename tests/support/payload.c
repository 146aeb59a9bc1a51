#include "tests/support/payload.h"

#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "tests/support/side.h"

enum { PIECE = 64 * KIB };

char inbox[INBOX_SIZE];

static void generate(char *buffer, long size, long offset, bool from_near)
{
    uint64_t salt = (uint64_t)(side->current * 2 + from_near) << 48;
    while (size > 0) {
        uint64_t word = scramble(salt + (uint64_t)offset / 8);
        long skip = offset % 8;
        long count = size < 8 - skip ? size : 8 - skip;
        if (count == 8)
            memcpy(buffer, &word, 8);
        else
            memcpy(buffer, (char *)&word + skip, (size_t)count);
        buffer += count;
        offset += count;
        size -= count;
    }
}

static void compare(const char *data, long size, long offset, bool from_near)
{
    char expected[4 * KIB];
    for (long done = 0; done < size; done += (long)sizeof expected) {
        long count = size - done < (long)sizeof expected ? size - done : (long)sizeof expected;
        generate(expected, count, offset + done, from_near);
        if (memcmp(expected, data + done, (size_t)count) == 0)
            continue;
        for (long i = 0; i < count; i++)
            if (expected[i] != data[done + i])
                fail("stream offset %ld (byte %ld of %ld): expected 0x%02hhx, got 0x%02hhx", offset + done + i,
                     done + i, size, expected[i], data[done + i]);
    }
}

void write_outgoing(void *buffer, long size)
{
    generate(buffer, size, current_end()->sent, side->is_near);
}

/* Frees a thread's buffer when the thread ends. */
static pthread_key_t buffer_key;

__attribute__((constructor)) static void create_buffer_key(void)
{
    pthread_key_create(&buffer_key, free);
}

char *outgoing(long size)
{
    static _Thread_local char *buffer;
    static _Thread_local long capacity;
    if (size >= capacity) {
        free(buffer);
        capacity = size + 1;
        buffer = malloc((size_t)capacity);
        EXPECT_TRUE(buffer);
        pthread_setspecific(buffer_key, buffer);
    }
    write_outgoing(buffer, size);
    return buffer;
}

long count_sent(long size)
{
    current_end()->sent += size;
    return size;
}

void check_peeked(const void *data, long size)
{
    compare(data, size, current_end()->received, !side->is_near);
}

long check_received(const void *data, long size)
{
    check_peeked(data, size);
    count_skipped(size);
    return size;
}

void check_echo(const void *data, long size)
{
    compare(data, size, current_end()->sent - size, side->is_near);
}

void count_skipped(long size)
{
    current_end()->received += size;
}

static void retry_when_ready(int fd, short event, long result, long left)
{
    const char *call = event == POLLIN ? "recv" : "send";
    if (result == 0 || errno != EAGAIN)
        fail("%s: expected %ld more bytes, got %ld (%s)", call, left, result, result ? strerror(errno) : "end of file");
    if (poll(&(struct pollfd){fd, event, 0}, 1, patience_ms()) != 1)
        fail("poll: never ready to %s %ld more bytes", call, left);
}

void give(int fd, long size)
{
    while (size > 0) {
        long piece = size < MIB ? size : MIB;
        long count = send(fd, outgoing(piece), (size_t)piece, MSG_NOSIGNAL);
        if (count > 0)
            size -= count_sent(count);
        else
            retry_when_ready(fd, POLLOUT, count, size);
    }
}

void take(int fd, long size)
{
    while (size > 0) {
        long count = recv(fd, inbox, (size_t)(size < INBOX_SIZE ? size : INBOX_SIZE), 0);
        if (count > 0)
            size -= check_received(inbox, count);
        else
            retry_when_ready(fd, POLLIN, count, size);
    }
}

long take_rest(int fd)
{
    long count;
    while ((count = recv(fd, inbox, sizeof inbox, 0)) > 0)
        check_received(inbox, count);
    return count;
}

long fill(int fd)
{
    long total = 0;
    long count;
    while ((count = send(fd, outgoing(PIECE), PIECE, MSG_DONTWAIT)) > 0)
        total += count_sent(count);
    EXPECT_ERROR(count, EAGAIN);
    return total;
}

int unread_bytes(int fd)
{
    int count = -1;
    if (ioctl(fd, FIONREAD, &count) != 0)
        fail("FIONREAD: %s", strerror(errno));
    return count;
}
