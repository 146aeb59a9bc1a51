/* The limits of this machine for two processes: a cache line passed back and forth, and copies through a bare ring. */
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

#include "bench/measure/measure.h"

enum { RING = 256 * KIB, PIECE = 32 * KIB, LEAST_READ = 64 * KIB };

static struct {
    _Alignas(128) atomic_size_t written;
    _Alignas(128) atomic_size_t read;
    _Alignas(128) char bytes[RING];
} * shared;

static size_t cursor, peer_cursor;

#define LOAD(field) atomic_load_explicit(&shared->field, memory_order_acquire)
#define STORE(field, value) atomic_store_explicit(&shared->field, value, memory_order_release)

static bool fork_with_ring(void)
{
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    check(shared != MAP_FAILED, "mmap");
    return fork_server();
}

static void round_trip(void *context)
{
    (void)context;
    STORE(written, ++cursor);
    while (LOAD(read) != cursor)
        continue;
}

void ring_ping_pong(void)
{
    if (!fork_with_ring()) {
        for (size_t turn = 1;; turn++) {
            while (LOAD(written) != turn)
                continue;
            STORE(read, turn);
        }
    }
    time_ping_pong(NULL, 0, round_trip, NULL);
}

static size_t least(size_t a, size_t b)
{
    return a < b ? a : b;
}

static size_t piece(size_t wanted)
{
    return least(least(wanted, PIECE), RING - cursor % RING);
}

static void write_message(void *message)
{
    for (size_t done = 0, count; done < options.size; done += count) {
        count = piece(options.size - done);
        while (cursor + count - peer_cursor > RING)
            peer_cursor = LOAD(read);
        memcpy(shared->bytes + cursor % RING, (char *)message + done, count);
        STORE(written, cursor += count);
    }
}

static void read_for_ever(void)
{
    size_t size = options.size < LEAST_READ ? LEAST_READ : options.size;
    char *buffer = allocate(size);
    for (;;) {
        while (peer_cursor == cursor)
            peer_cursor = LOAD(written);
        size_t count = piece(least(peer_cursor - cursor, size - cursor % size));
        memcpy(buffer + cursor % size, shared->bytes + cursor % RING, count);
        STORE(read, cursor += count);
    }
}

void ring_stream(void)
{
    if (!fork_with_ring())
        read_for_ever();
    char *message = allocate(options.size);
    warm_up(NULL, 0, write_message, message);
    struct counters before = read_counters(NULL, 0);
    double began = now();
    size_t messages = repeat_for(options.seconds, write_message, message);
    while (LOAD(read) != cursor)
        continue;
    print_result("rate", (double)messages / (now() - began));
    print_proof(NULL, 0, before, messages * options.size);
    print_result("messages", (double)messages);
}
