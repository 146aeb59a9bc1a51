/* usage: ring MESSAGES
 * Two threads drive the shm ring alone, and sleep on its doorbell. It needs no sock_diag, so it runs under qemu-user.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "sdp_core/shm/doorbells.h"
#include "sdp_core/shm/memory.h"
#include "sdp_core/shm/message.h"
#include "sdp_core/shm/shm.h"

enum { START = 12345, LARGEST = 100000, PATIENCE_MS = 20000 };

static struct shm_channel ends[2];
static struct alarm alarms[2];
static uint64_t total;

static void require(bool holds, const char *failure)
{
    if (holds)
        return;
    fprintf(stderr, "ring: %s\n", failure);
    exit(EXIT_FAILURE);
}

static char byte_at(uint64_t offset)
{
    return (char)(offset * UINT64_C(0x9e3779b97f4a7c15) >> 56);
}

/* Mostly around the size of the echo. */
static size_t next_size(unsigned *seed)
{
    size_t limit = rand_r(seed) % 256 ? 2 * SHM_INLINE_SIZE : LARGEST;
    return 1 + (size_t)rand_r(seed) % limit;
}

static bool note_doorbell(void *place, struct doorbell *doorbell)
{
    *(struct doorbell **)place = doorbell;
    return true;
}

static unsigned doorbell_of(struct channel *channel)
{
    unsigned number = shm_path.lease_doorbell(channel, &alarms[shm_of(channel) - ends]);
    require(number, "no doorbell");
    return number;
}

static void sleep_on(struct channel *channel)
{
    struct doorbell *doorbell = *(struct doorbell **)alarms[shm_of(channel) - ends].owner;
    require(!shm_of(channel)->corrupt, "an end took its peer for corrupt");
    require(poll(&(struct pollfd){doorbell->fd, POLLIN, 0}, 1, PATIENCE_MS) == 1, "a wake-up was lost");
    doorbell_answer(doorbell, DOORBELL_READABLE);
}

static bool has_room(struct channel *channel, size_t count)
{
    shm_path.collect_credit(channel);
    return channel->out.end + count - channel->out.acked <= channel->out_ring.size;
}

static void *write_all(void *writer)
{
    static char bytes[LARGEST];
    struct channel *channel = writer;
    for (unsigned seed = 1; channel->out.end < total;) {
        uint64_t from = channel->out.end;
        size_t count = next_size(&seed);
        while (!has_room(channel, count)) {
            shm_path.arm_writer(channel, from + count - channel->out_ring.size, doorbell_of(channel));
            if (!has_room(channel, count))
                sleep_on(channel);
        }
        for (size_t i = 0; i < count; i++)
            bytes[i] = byte_at(from + i);
        ring_write(&channel->out_ring, from, bytes, count);
        channel->out.end += count;
        shm_path.publish(channel, from);
    }
    return NULL;
}

static void read_all(struct channel *channel)
{
    static char bytes[LARGEST];
    uint64_t offset = START;
    for (unsigned seed = 2; offset < total;) {
        size_t count = shm_path.take(channel, bytes, next_size(&seed));
        for (size_t i = 0; i < count; i++)
            require(bytes[i] == byte_at(offset++), "a wrong byte");
        if (!count) {
            shm_path.arm_reader(channel, doorbell_of(channel));
            if (!shm_path.readable(channel))
                sleep_on(channel);
        }
    }
}

static void ignore_event(struct channel *unused)
{
    (void)unused;
}

/* As after a rendezvous and a claim, but with no proofs. */
static void join_ends(void)
{
    static const struct rendezvous rendezvous_of[] = {{.role = ROLE_CLIENT}, {.role = ROLE_SERVER}};
    static struct peer peer_of[2];
    static struct board board;
    static struct doorbell *leased[2];
    size_t size = shm_channel_size(SHM_SMALLEST_RING);
    int links[2], memory = (int)shm_memory_create(size);
    require(!socketpair(AF_UNIX, SOCK_STREAM, 0, links), "no socket pair");
    for (unsigned i = 0; i < 2; i++) {
        void *mapping = shm_memory_map(memory, size);
        require(mapping, "no memory");
        peer_of[i] = (struct peer){
            .link.fd = links[i], .board = &board, .side = i, .doorbell_count = 1, .their_doorbell_count = 1};
        alarms[i] = (struct alarm){.watch = note_doorbell, .owner = &leased[i]};
        ends[i] = (struct shm_channel){.rendezvous = &rendezvous_of[i], .peer = &peer_of[i], .is_open = true};
        shm_attach(&ends[i], mapping, SHM_SMALLEST_RING);
        require(doorbells_enrol(&ends[i]) && doorbells_add(&peer_of[i]), "no doorbell");
        doorbells_connect(&ends[i], &peer_of[i]);
    }
    for (unsigned i = 0; i < 2; i++) {
        struct message message;
        struct passed passed;
        ends[i].their_id = ends[!i].id;
        require(!message_receive(links[i], &message, &passed) &&
                    doorbells_accept(&peer_of[i], message.id, &passed.doorbell),
                "the doorbell did not arrive");
    }
}

int main(int argc, char **argv)
{
    struct channel *writer = &ends[0].channel, *reader = &ends[1].channel;
    pthread_t thread;

    require(argc == 2, "usage: ring MESSAGES");
    total = START;
    unsigned seed = 1;
    for (long left = strtol(argv[1], NULL, 10); left > 0; left--)
        total += next_size(&seed);
    path_events =
        (struct path_events){.peer_changed = ignore_event, .bytes_arrived = ignore_event, .wake = ignore_event};
    join_ends();
    writer->out = (struct outgoing){START, START, START};
    reader->in = (struct incoming){.start = START, .consumed = START};
    shm_path.send_control(reader, CONTROL_READY, 0);
    shm_path.send_control(writer, CONTROL_START, START);
    shm_path.send_control(reader, CONTROL_GO, 0);
    require(!pthread_create(&thread, NULL, write_all, writer), "no thread");
    read_all(reader);
    pthread_join(thread, NULL);
    printf("%llu bytes arrived exact\n", (unsigned long long)(total - START));
    return EXIT_SUCCESS;
}
