#include <string.h>
#include <sys/socket.h>

#include "cli/selftest/selftest.h"
#include "sdp_core/base/sys.h"

enum { SIZE_BITS = 19 };

char *call_buffer(void)
{
    static char buffer[LARGEST_CALL];
    return buffer;
}

static uint64_t mix(uint64_t number)
{
    return (number + 1) * UINT64_C(0x9e3779b97f4a7c15);
}

static char byte_at(uint64_t offset)
{
    return (char)(mix(offset) >> 56);
}

void pattern_fill(char *bytes, uint64_t offset, size_t size)
{
    for (size_t i = 0; i < size; i++)
        bytes[i] = byte_at(offset + i);
}

bool pattern_matches(const char *bytes, uint64_t offset, size_t size)
{
    for (size_t i = 0; i < size; i++)
        if (bytes[i] != byte_at(offset + i))
            return false;
    return true;
}

/* Varying sizes come as often from each power of two. */
static size_t size_of_call(uint32_t call_size, uint64_t seed, size_t left)
{
    uint64_t random = mix(mix(seed) >> 20);
    return least(call_size ?: 1 + (random >> 16) % (UINT64_C(1) << (random >> 56) % SIZE_BITS), left);
}

bool pattern_send(int fd, uint32_t total, uint32_t call_size)
{
    for (size_t sent = 0, size; sent < total; sent += size) {
        size = size_of_call(call_size, sent, total - sent);
        pattern_fill(call_buffer(), sent, size);
        if (!send_all(fd, call_buffer(), size))
            return false;
        memset(call_buffer(), 0, size);
    }
    return true;
}

bool pattern_receive(int fd, uint32_t total, uint32_t call_size)
{
    for (size_t received = 0; received < total;) {
        ssize_t size = recv(fd, call_buffer(), size_of_call(call_size, ~received, total - received), 0);
        if (size <= 0 || !pattern_matches(call_buffer(), received, (size_t)size))
            return false;
        received += (size_t)size;
    }
    return true;
}
