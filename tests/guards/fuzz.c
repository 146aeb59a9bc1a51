/* libFuzzer's entry: any bytes as a hello, and as a script in which the peer writes to the shared header between the
 * library's own calls. Each ring is an allocation of its own, so that AddressSanitizer sees an overrun. */
#include <stdlib.h>

#include "sdp_core/path/direction.h"
#include "sdp_core/shm/message.h"
#include "sdp_core/shm/shm.h"

enum { RING_SIZE = SHM_SMALLEST_RING };

static const uint8_t *script, *script_end;
static struct shm_channel shm;
static struct channel *const channel = &shm.channel;
static struct machine machine;
static struct direction in = {.fast = &shm.channel, .fd = -1}, out = {.fast = &shm.channel, .fd = -1};
static struct rendezvous rendezvous;

static void require(bool condition)
{
    if (!condition)
        abort();
}

static uint64_t next(size_t size)
{
    uint64_t value = 0;
    size = least(size, (size_t)(script_end - script));
    memcpy(&value, script, size);
    script += size;
    return value;
}

static size_t next_count(void)
{
    uint64_t count = next(3);
    return (count >> 4) % (2 * RING_SIZE) >> (count & 15);
}

static void send_control(struct machine *m, enum control_message message, uint64_t offset)
{
    (void)m;
    shm_path.send_control(channel, message, offset);
}

static void read_peer_state(struct machine *m, struct peer_state *peer)
{
    (void)m;
    shm_path.read_peer_state(channel, peer);
}

static void fence(struct machine *m)
{
    (void)m;
    shm_path.fence(channel);
}

static void ignore_event(struct channel *unused)
{
    (void)unused;
}

static void nothing(struct machine *m)
{
    (void)m;
}

static bool prepared(struct machine *m)
{
    (void)m;
    return true;
}

static bool denied(struct machine *m)
{
    (void)m;
    return false;
}

static bool measure_backlog(struct machine *m, struct backlog *backlog)
{
    *backlog = (struct backlog){0};
    return prepared(m);
}

static void set_linger_zero(struct machine *m, bool armed)
{
    (void)m, (void)armed;
}

static bool peek_tcp(struct machine *m, struct tcp_peek *seen, bool at_bytes)
{
    (void)m, (void)seen, (void)at_bytes;
    return true;
}

static size_t discard(struct machine *m, size_t count)
{
    (void)m;
    return count;
}

static long resend(struct machine *m, const uint8_t *marker, uint64_t offset, size_t count)
{
    require(marker || (offset >= m->out->acked && offset + count == m->out->end && count <= RING_SIZE));
    return (long)count;
}

static const struct effects effects = {.send_control = send_control,
                                       .read_peer_state = read_peer_state,
                                       .fence = fence,
                                       .publish = nothing,
                                       .prepare_reader = prepared,
                                       .measure_backlog = measure_backlog,
                                       .was_bypassed = denied,
                                       .set_linger_zero = set_linger_zero,
                                       .release_writer = nothing,
                                       .peek_tcp = peek_tcp,
                                       .discard = discard,
                                       .resend = resend,
                                       .forgive_reset = nothing};

static void peer_writes(void)
{
    uint64_t choice = next(1);
    struct lane *lane = &shm.header->lanes[choice & 1];
    _Atomic uint64_t *words[] = {&lane->end,     &lane->inline_from, &lane->cursor,    &lane->start,
                                 &lane->wake_at, &lane->await_bytes, &lane->await_room};
    _Atomic uint64_t *message = words[(choice >> 3) % COUNT_OF(words)];
    if (choice & 2)
        *message += next_count();
    else
        *message = choice & 4 ? lane->end : next(8);
}

static ssize_t decline(int fd, void *bytes, size_t count, int flags)
{
    (void)fd, (void)bytes, (void)count, (void)flags;
    return 0;
}

static size_t take(void *bytes, size_t count)
{
    return next(1) & 1 ? shm_path.take(channel, bytes, count)
                       : (size_t)shm_receive_tiny(-1, bytes, count, 0, &in, decline);
}

static void program_reads(bool peeks)
{
    uint64_t limit, before = channel->in.consumed;
    size_t wanted = next_count();
    enum route route = machine_receive_route(&machine, &limit);
    if (route == ROUTE_TCP && wanted && limit <= wanted)
        channel->in.consumed += limit;
    require(route != ROUTE_FROZEN_RING || limit <= RING_SIZE);
    if (route != ROUTE_RING)
        return;
    char *bytes = malloc(wanted + !wanted);
    size_t count = peeks ? shm_path.peek(channel, bytes, wanted, next_count()) : take(bytes, wanted);
    free(bytes);
    require(count <= least(wanted, RING_SIZE) && channel->in.consumed == before + (peeks ? 0 : count));
    require(!next(1) || shm_path.readable(channel) <= RING_SIZE);
}

static void program_writes(void)
{
    if (machine_send_route(&machine) != ROUTE_RING)
        return;
    uint64_t acked = channel->out.acked, from = channel->out.end;
    shm_path.collect_credit(channel);
    require(channel->out.acked >= acked && channel->out.acked <= from);
    if (next(1) & 1) {
        channel->out.end += least(next_count(), RING_SIZE - (from - channel->out.acked));
        shm_path.publish(channel, from);
    } else {
        shm_send_tiny(-1, (char[UINT8_MAX]){0}, next(1), 0, &out, decline);
    }
    require(channel->out.end - channel->out.acked <= RING_SIZE);
}

static void run_script(void)
{
    for (uint64_t now = 1; script < script_end && !machine.failure && !machine_finished(&machine); now++) {
        uint64_t action = next(1) % 16;
        if (action < 5)
            peer_writes();
        else if (action < 9)
            program_reads(action == 8);
        else if (action < 11)
            program_writes();
        else if (action < 15)
            machine_step(&machine, now);
        else if (next(1) & 1)
            shm.in->state = (uint32_t)next(1);
        else
            machine.return_in = machine.return_out = true;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct shm_header header;
    static char *rings[2];
    struct hello hello = {0};
    memcpy(&hello, data, least(size, sizeof hello));
    if (!hello_check(&hello))
        require(hello.ring_size >= SHM_SMALLEST_RING && hello.ring_size <= SHM_LARGEST_RING &&
                __builtin_popcount(hello.ring_size) == 1);

    path_events = (struct path_events){.peer_changed = ignore_event};
    script = data;
    script_end = data + size;
    memset(&header, 0, sizeof header);
    shm = (struct shm_channel){.channel = {.path = &shm_path, .window = RING_SIZE}, .rendezvous = &rendezvous};
    shm_attach(&shm, &header, RING_SIZE);
    for (size_t i = 0; i < COUNT_OF(rings) && !rings[i]; i++)
        rings[i] = calloc(1, RING_SIZE);
    channel->in_ring.bytes = rings[0];
    channel->out_ring.bytes = rings[1];
    machine_init(&machine, &effects, &channel->out, &channel->in, channel->secret);
    machine.shares_cursor = true;
    /* Half of the scripts begin with a clean move. */
    if (next(1) & 1) {
        machine_step(&machine, 0);
        shm.out->cursor |= LANE_READY;
        shm.in->cursor |= LANE_STARTED;
        machine_step(&machine, 0);
        require(machine.writer == WRITER_FAST && machine.reader == READER_FAST);
    }
    run_script();
    return 0;
}
