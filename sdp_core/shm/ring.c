/* An open shm channel: the rings, the cursors and the control messages of the state machine. */
#include <sys/mman.h>

#include "sdp_core/base/clock.h"
#include "sdp_core/base/lock.h"
#include "sdp_core/shm/doorbells.h"
#include "sdp_core/shm/shm.h"

/* A reader that looks after every message of a one-way stream keeps taking the writer's line away, and both crawl. So
 * after a few such reads it leaves this long between looks. */
#define BATCH_TIME (2 * MICROSECOND)
enum { SMALL_BATCH = 8192, PIECE = 32 << 10 };

static __attribute__((noinline)) size_t condemn(struct shm_channel *shm)
{
    shm->corrupt = true;
    channel_peer_changed(&shm->channel);
    return 0;
}

static inline void publish_unstamped(struct channel *channel)
{
    struct shm_channel *shm = shm_of(channel);
    const struct ring *ring = &channel->out_ring;
    uint64_t end = channel->out.end, lap = end - ring_index(ring, end);
    atomic_store_explicit(&shm->out->inline_from, NO_INLINE_DATA, memory_order_relaxed);
    shm->tiny_base = (uintptr_t)ring->bytes - lap;
    shm->tiny_limit = least(channel->out.acked + channel->window, lap + ring->size) - SHM_INLINE_SIZE;
    if (UNLIKELY(shm_announce(shm->out, end)))
        shm_ring_sleepers(shm, &shm->out->await_bytes);
}

/* Out of line, so that `publish` saves no registers. */
static __attribute__((noinline)) void publish_stamped(struct channel *channel)
{
    shm_stamp(shm_of(channel)->out);
    publish_unstamped(channel);
}

static void publish(struct channel *channel, uint64_t from)
{
    if (shm_wants_stamp(shm_of(channel)->out, from))
        publish_stamped(channel);
    else
        publish_unstamped(channel);
}

static void collect_credit(struct channel *channel)
{
    struct shm_channel *shm = shm_of(channel);
    uint64_t consumed = shm->out->cursor >> LANE_STATE_BITS;
    if (consumed > channel->out.end)
        condemn(shm);
    else if (consumed > channel->out.acked)
        channel->out.acked = consumed;
}

static unsigned lease_doorbell(struct channel *channel, struct alarm *alarm)
{
    struct shm_channel *shm = shm_of(channel);
    if (alarm && alarm->is_futex && shm->peer) {
        if (!alarm->word) {
            alarm->seen = shm->in->futex;
            alarm->word = &shm->in->futex;
        }
        return FUTEX_DOORBELL;
    }
    unsigned number = shm->peer && alarm ? doorbells_lease(shm->peer, alarm) : 0;
    if (!number)
        shm->is_relayed = true;
    return number;
}

static void arm(_Atomic uint64_t *sleepers, unsigned doorbell)
{
    if (!(*sleepers >> doorbell & 1))
        *sleepers |= UINT64_C(1) << doorbell;
}

static void arm_writer(struct channel *channel, uint64_t acked, unsigned doorbell)
{
    shm_of(channel)->out->wake_at = acked;
    arm(&shm_of(channel)->in->await_room, doorbell);
}

static void arm_reader(struct channel *channel, unsigned doorbell)
{
    arm(&shm_of(channel)->in->await_bytes, doorbell);
}

static void request_stamp(struct channel *channel, size_t unread)
{
    struct lane *lane = shm_of(channel)->in;
    uint64_t offset = channel->in.consumed + unread;
    /* A needless store would take the line from the writer. */
    if (atomic_load_explicit(&lane->stamp_offset, memory_order_relaxed) != offset)
        atomic_store_explicit(&lane->stamp_offset, offset, memory_order_relaxed);
}

static uint64_t stamp(struct channel *channel)
{
    return atomic_load_explicit(&shm_of(channel)->in->stamp, memory_order_relaxed);
}

static void report_next_arrival(struct channel *channel)
{
    shm_of(channel)->reports_arrival = true;
    arm_reader(channel, 0);
}

/* Unread bytes survive us in the ring, but only a reset tells a reader that has left the ring of them. */
static bool confirm_delivery(struct channel *channel)
{
    collect_credit(channel);
    /* A child that takes the other end over cannot ring. Its parent does that, unless it is stopped. */
    if (*channel->signals & SIGNAL_PEER_CHANGED && shm_of(channel)->in->state != END_OPEN)
        path_events.peer_changed(channel);
    return channel->out.acked == channel->out.end;
}

static void take_over(struct channel *channel)
{
    struct shm_channel *shm = shm_of(channel);
    /* READY has served its purpose. Without it, the former owner's next attempt to advance the cursor fails. */
    uint64_t cursor = atomic_fetch_and(&shm->in->cursor, ~(uint64_t)LANE_READY);
    shm->cursor = cursor & ~(uint64_t)(LANE_READY | LANE_FROZEN);
    channel->in = (struct incoming){.start = shm->in->start};
    shm->arrived = channel->in.consumed = most(cursor >> LANE_STATE_BITS, channel->in.start);
    channel->out = (struct outgoing){.start = shm->out->start, .end = shm->out->end};
    channel->out.acked = most(channel->out.start, channel->out.end - least(channel->out.end, channel->out_ring.size));
    shm->started = shm->is_taken_over = true;
    shm->corrupt = false;
    shm->peer_lives = false;
    shm_hang_up(shm, END_FENCED);
}

/* A byte that the reader has consumed is neither read nor resent again. */
static void trim(struct channel *channel)
{
    if (channel->out.acked == channel->out.end && channel->out.end > channel->out.start)
        SYS(madvise, channel->out_ring.bytes, channel->out_ring.size, MADV_REMOVE);
}

static inline size_t count_arrived(struct shm_channel *shm)
{
    struct lane *lane = shm->in;
    uint64_t end = lane->end, consumed = shm->channel.in.consumed;
    if (end != shm->arrived) {
        if (UNLIKELY(end < shm->arrived || end - consumed > shm->channel.in_ring.size))
            return condemn(shm);
        shm->arrived = end;
    }
    return end - consumed;
}

static size_t readable(struct channel *channel)
{
    return count_arrived(shm_of(channel));
}

static __attribute__((noinline)) size_t look_after_batch_time(struct shm_channel *shm)
{
    uint64_t now;
    while ((now = clock_now()) < shm->next_look)
        cpu_relax();
    uint64_t before = shm->arrived;
    size_t count = count_arrived(shm);
    if (shm->arrived == before)
        return count;
    if (now - shm->last_find > 4 * BATCH_TIME)
        shm->one_way_reads = shm->last_find ? 0 : shm->one_way_reads; /* it trickles, and each message is awaited */
    else if (shm->arrived - before < SMALL_BATCH)
        shm->next_look = now + BATCH_TIME;
    shm->last_find = shm->one_way_reads ? now : 0;
    return count;
}

static inline size_t look_politely(struct shm_channel *shm)
{
    uint64_t before = shm->arrived;
    if (UNLIKELY(shm->one_way_reads >= ONE_WAY_READS)) {
        if (atomic_load_explicit(&shm->out->end, memory_order_relaxed) == shm->end_at_last_read)
            return look_after_batch_time(shm);
        shm->one_way_reads = 0;
    }
    size_t count = count_arrived(shm);
    if (shm->arrived != before && atomic_load_explicit(&shm->in->inline_from, memory_order_relaxed) != before) {
        uint64_t own_end = atomic_load_explicit(&shm->out->end, memory_order_relaxed);
        shm->one_way_reads = own_end == shm->end_at_last_read ? shm->one_way_reads + 1 : 0;
        shm->end_at_last_read = own_end;
    }
    return count;
}

static inline bool copy_inline_data(const struct lane *lane, uint64_t offset, void *bytes, size_t count)
{
    uint64_t from = atomic_load_explicit(&lane->inline_from, memory_order_relaxed);
    if (offset - from > SHM_INLINE_SIZE - count)
        return false;
    memcpy(bytes, lane->inline_data + (offset - from), count);
    atomic_thread_fence(memory_order_acquire); /* the inline data before inline_from */
    return atomic_load_explicit(&lane->inline_from, memory_order_relaxed) == from;
}

static inline void copy_out(const struct shm_channel *shm, uint64_t offset, void *bytes, size_t count)
{
    if (shm->arrived - offset > SHM_INLINE_SIZE || !copy_inline_data(shm->in, offset, bytes, count))
        ring_read(&shm->channel.in_ring, offset, bytes, count);
}

static __attribute__((noinline)) size_t lose_to_freeze(struct shm_channel *shm)
{
    if (shm->in->cursor != (shm->cursor | LANE_FROZEN))
        return condemn(shm);
    shm->out->signals |= SIGNAL_PEER_CHANGED;
    return 0;
}

static inline size_t consume(struct shm_channel *shm, void *bytes, size_t count)
{
    if (LIKELY(bytes))
        copy_out(shm, shm->channel.in.consumed, bytes, count);
    if (UNLIKELY(!shm_advance(shm, shm->channel.in.consumed + count)))
        return lose_to_freeze(shm);
    if (shm_writer_awaits_us(shm))
        shm_ring_sleepers(shm, &shm->out->await_room);
    return count;
}

/* In pieces, so that the writer can refill the ring meanwhile. */
static __attribute__((noinline)) size_t take_much(struct shm_channel *shm, char *bytes, size_t count)
{
    size_t done = 0;
    for (size_t step; done < count; done += step) {
        step = least(least(count - done, PIECE), shm->arrived - shm->channel.in.consumed);
        if (!step && !(step = least(least(count - done, PIECE), count_arrived(shm))))
            break;
        if (!consume(shm, bytes ? bytes + done : NULL, step))
            break;
    }
    return done;
}

static size_t take(struct channel *channel, void *bytes, size_t count)
{
    struct shm_channel *shm = shm_of(channel);
    size_t available = shm->arrived - channel->in.consumed;
    if (available < count && !(available = look_politely(shm)))
        return 0;
    if (UNLIKELY(least(count, available) >= PIECE))
        return take_much(shm, bytes, count);
    return consume(shm, bytes, least(count, available));
}

static size_t peek(struct channel *channel, void *bytes, size_t count, size_t skip)
{
    struct shm_channel *shm = shm_of(channel);
    size_t available = count_arrived(shm);
    count = least(count, available - least(available, skip));
    if (count && bytes)
        copy_out(shm, channel->in.consumed + skip, bytes, count);
    return count;
}

static void start(struct shm_channel *shm, uint64_t offset)
{
    struct lane *lane = shm->out;
    lane->inline_from = NO_INLINE_DATA;
    lane->start = offset;
    lane->end = shm->channel.out.end; /* bytes held under `sdp` count at once, or `complete` would lie */
    lane->complete = true;
    shm->started = atomic_compare_exchange_strong(&lane->cursor, &(uint64_t){LANE_READY}, LANE_READY | LANE_STARTED);
}

static bool freeze(struct lane *lane)
{
    return !(atomic_fetch_or(&lane->cursor, LANE_FROZEN) & LANE_FROZEN);
}

static void send_control(struct channel *channel, enum control_message message, uint64_t offset)
{
    struct shm_channel *shm = shm_of(channel);
    bool needs_resend = false;
    switch (message) {
    case CONTROL_READY:
        shm->in->cursor |= LANE_READY;
        break;
    case CONTROL_START:
        start(shm, offset);
        break;
    case CONTROL_GO:
        shm->arrived = channel->in.start;
        shm->cursor = LANE_READY | LANE_STARTED;
        return;
    case CONTROL_STOP:
        freeze(shm->out);
        break;
    case CONTROL_AT:
        if (shm->cursor && offset > channel->in.consumed) { /* the rest is not wanted */
            uint64_t expected = shm->cursor, skipped = offset << LANE_STATE_BITS | LANE_READY | LANE_STARTED;
            shm->cursor = atomic_compare_exchange_strong(&shm->in->cursor, &expected, skipped) ? skipped : shm->cursor;
        }
        needs_resend = freeze(shm->in);
        break;
    case CONTROL_DONE:
        return;
    }
    if (needs_resend) {
        freeze(shm->out);
        shm_hang_up(shm, END_FENCED);
    } else {
        shm_tell(shm);
    }
}

static void read_peer_state(struct channel *channel, struct peer_state *peer)
{
    struct shm_channel *shm = shm_of(channel);
    shm->out->signals &= ~(uint32_t)SIGNAL_PEER_CHANGED;
    peer->broken = shm->hung_up || shm->in->state != END_OPEN || (shm->peer && shm->peer->hung_up);
    uint64_t out = shm->out->cursor, in = shm->in->cursor;
    peer->controls |= CONTROL_DONE | (out & LANE_READY ? CONTROL_READY : 0U) | (shm->started ? CONTROL_GO : 0U);
    if (out & LANE_FROZEN && !(peer->controls & CONTROL_AT)) {
        peer->controls |= CONTROL_AT;
        peer->at = out >> LANE_STATE_BITS;
    }
    if (in & LANE_STARTED) {
        if (!(peer->controls & CONTROL_START))
            peer->start = shm->in->start;
        peer->controls |= CONTROL_START;
        peer->complete = shm->in->complete && !shm->peer_lives;
        peer->arrived = most(peer->arrived, shm->in->end);
        if (peer->arrived < peer->start ||
            peer->arrived > most(peer->start, channel->in.consumed) + channel->in_ring.size)
            shm->corrupt = true;
    }
    /* Once we read, the writer may only freeze our cursor. */
    if (shm->cursor && (in & ~(uint64_t)LANE_FROZEN) != shm->cursor)
        shm->corrupt = true;
    peer->frozen |= !!(in & LANE_FROZEN);
    peer->corrupt = shm->corrupt;
}

static void fence(struct channel *channel)
{
    struct shm_channel *shm = shm_of(channel);
    freeze(shm->out);
    /* A dying process's descriptors close from the highest down, so its link goes before its TCP socket. */
    shm->peer_lives =
        !shm->hung_up && shm->in->state == END_OPEN && shm->peer && !sys_poll_now(shm->peer->link.fd, POLLRDHUP);
    /* A peer that is still there must not count on us either. */
    shm_hang_up(shm, END_FENCED);
}

/* A peer that stepped at our hang-up may be waiting for this, or for a freeze, and TCP may have nothing to bring it. */
static void resent(struct channel *channel)
{
    shm_of(channel)->out->complete = false;
    shm_of(channel)->in->signals |= SIGNAL_PEER_CHANGED;
}

const struct path shm_path = {
    .name = "shm",
    .transport = TRANSPORT_SHM,
    .send_tiny = shm_send_tiny,
    .receive_tiny = shm_receive_tiny,
    .open = shm_open_channel,
    .close = shm_close,
    .open_between_namespaces = shm_open_between_namespaces,
    .before_losing_files = proof_keep_fdinfo,
    .forget_peers = shm_forget_peers,
    .retire = shm_forget_peers,
    .forked = shm_forked,
    .share_with_children = shm_share_with_children,
    .take_over = take_over,
    .disown = shm_disown,
    .peer_has_closed = shm_peer_has_closed,
    .send_control = send_control,
    .read_peer_state = read_peer_state,
    .fence = fence,
    .resent = resent,
    .report_next_arrival = report_next_arrival,
    .confirm_delivery = confirm_delivery,
    .lease_doorbell = lease_doorbell,
    .publish = publish,
    .collect_credit = collect_credit,
    .trim = trim,
    .arm_writer = arm_writer,
    .readable = readable,
    .take = take,
    .peek = peek,
    .arm_reader = arm_reader,
    .request_stamp = request_stamp,
    .stamp = stamp,
};
