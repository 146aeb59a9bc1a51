#include "sdp_core/protocol/machine.h"

#include <endian.h>
#include <string.h>

#include "sdp_core/base/clock.h"
#include "sdp_core/base/sys.h"

/* A dead link shows sooner, as the path's own error; a timer that fires early risks a reset. */
#define ANSWER_TIME SECOND
#define DONE_TIME (200 * MILLISECOND)
/* No event says that TCP's send queue has emptied, so it is polled: until it stands still for longer than a delayed
 * acknowledgement can take, or for this long in all. */
#define BACKLOG_STANDSTILL (250 * MILLISECOND)
#define BACKLOG_TIME (2 * SECOND)
/* No receive buffer is sure to hold more of a resend. If the program has counted more, those get a while to come. */
enum { RESEND_AWAITED = 32 << 10 };
#define RESEND_TIME (500 * MILLISECOND)
/* In a marker's offset: "my reader is undecided, so send a marker even if you have nothing to resend". */
#define MARKER_DELAY SECOND
#define MARKER_ASKS (UINT64_C(1) << 63)

static bool peer_sent(const struct machine *m, enum control_message message)
{
    return m->peer.controls & message;
}

static bool reader_has_started(const struct machine *m)
{
    return m->reader == READER_FAST || m->reader == READER_FROZEN;
}

static bool ring_serves(const struct machine *m)
{
    return reader_has_started(m) || m->reader == READER_REJOINING;
}

static bool ring_is_read(const struct machine *m)
{
    return m->peer.arrived <= most(m->in->consumed, m->in->start);
}

static void send_control(struct machine *m, enum control_message message, uint64_t offset)
{
    m->sent_controls |= message;
    m->effects->send_control(m, message, offset);
}

static void fence(struct machine *m, enum reason cause)
{
    if (m->fenced)
        return;
    m->fenced = true;
    m->effects->fence(m);
    m->effects->read_peer_state(m, &m->peer);
    if (!m->cause)
        m->cause = peer_sent(m, CONTROL_AT) ? REASON_PEER : cause;
}

static void set_writer(struct machine *m, enum writer_state state, uint64_t patience)
{
    m->writer = state;
    m->writer_deadline = patience == NEVER ? NEVER : m->now + patience;
}

static void set_reader(struct machine *m, enum reader_state state)
{
    m->reader = state;
    m->reader_deadline = state == READER_FROZEN && !m->fenced ? m->now + ANSWER_TIME : NEVER;
}

static void set_linger(struct machine *m, bool armed)
{
    if (m->linger_armed != armed)
        m->effects->set_linger_zero(m, armed);
    m->linger_armed = armed;
}

static void begin_resend(struct machine *m, uint64_t from)
{
    m->resend_at = most(from, m->out->start);
    if (m->resend_at > m->out->end || m->resend_at < m->out->acked)
        m->failure = REASON_PROTOCOL;
    m->peer_left_unread = m->fenced && m->resend_at < m->out->end;
    if (m->resend_at < m->out->end)
        set_linger(m, true);
    set_writer(m, WRITER_RESENDING, NEVER);
}

/* The reader's cursor is unknown, so the marker tells it where the resend begins. */
static void begin_resend_with_marker(struct machine *m, uint64_t from)
{
    begin_resend(m, from);
    bool asks = m->must_settle && reader_has_started(m) && !m->peer.frozen;
    uint64_t offset = htole64(m->resend_at | (asks ? MARKER_ASKS : 0));
    memcpy(m->marker, m->secret, SECRET_SIZE);
    memcpy(m->marker + SECRET_SIZE, &offset, sizeof offset);
    m->marker_left = MARKER_SIZE;
    m->sent_marker = true;
}

static void resend(struct machine *m)
{
    long sent = 1;
    if (m->marker_left || m->resend_at < m->out->end)
        m->peeked = PEEKED_NOT;
    while (m->marker_left &&
           (sent = m->effects->resend(m, m->marker + MARKER_SIZE - m->marker_left, 0, m->marker_left)) > 0)
        m->marker_left -= (size_t)sent;
    while (sent > 0 && m->resend_at < m->out->end &&
           (sent = m->effects->resend(m, NULL, m->resend_at, m->out->end - m->resend_at)) > 0)
        m->resend_at += (uint64_t)sent;
    if (sent == RESEND_BLOCKED)
        return;
    set_linger(m, false);
    m->effects->release_writer(m);
    /* The reader may still be confirming its AT, which needs our end of the channel. */
    set_writer(m, WRITER_DONE, peer_sent(m, CONTROL_AT) ? DONE_TIME : NEVER);
}

static void start_writer(struct machine *m)
{
    set_writer(m, WRITER_STARTING, ANSWER_TIME);
    send_control(m, CONTROL_START, m->out->start);
}

/* Linger 0 would discard what TCP has not delivered, so the ring takes no byte before TCP's queue is empty. */
static void start_behind_backlog(struct machine *m)
{
    struct backlog backlog;
    if (!m->effects->measure_backlog(m, &backlog)) {
        m->backlog_since = NEVER;
        set_writer(m, WRITER_TCP, NEVER);
        return;
    }
    if (!backlog.unacknowledged && !backlog.window_is_tiny) {
        *m->out = (struct outgoing){backlog.written, backlog.written, backlog.written};
        start_writer(m);
        return;
    }
    uint64_t delivered = backlog.written - backlog.unacknowledged;
    if (m->backlog_since == NEVER || delivered != m->tcp_delivered)
        m->tcp_delivered_at = m->now;
    m->backlog_since = least(m->backlog_since, m->now);
    m->tcp_delivered = delivered;
    uint64_t waited = m->now - m->backlog_since;
    if (waited < BACKLOG_TIME && m->now - m->tcp_delivered_at < BACKLOG_STANDSTILL) {
        set_writer(m, m->may_pause ? WRITER_PAUSED : m->writer, MILLISECOND + waited / 4);
    } else {
        m->cause = REASON_STALLED;
        set_writer(m, WRITER_DONE, NEVER);
    }
}

/* Should the link fail before our AT is confirmed, only a marker could settle a hand-over. After STOP the peer's reader
 * may leave, and there can be none. */
static bool keeps_marker(const struct machine *m)
{
    return m->must_settle && m->return_in && reader_has_started(m) && !m->shares_cursor && m->writer == WRITER_FAST;
}

/* The link may have failed because an idle peer was killed. A marker would make that death a reset, so a writer that
 * has nothing new to send keeps it back for a while. */
static bool delays_marker(struct machine *m)
{
    if (m->linger_armed || !m->peer.idle || m->must_settle || m->abandoned || m->cause != REASON_LINK)
        return false;
    if (m->writer == WRITER_FAST)
        set_writer(m, WRITER_STOPPING, MARKER_DELAY);
    return m->writer == WRITER_STOPPING && !(m->sent_controls & CONTROL_STOP) && m->now < m->writer_deadline;
}

static void step_started_writer(struct machine *m)
{
    bool returns = peer_sent(m, CONTROL_AT) || m->fenced || m->return_out;
    if (returns && m->writer != WRITER_STOPPING && m->effects->was_bypassed(m)) {
        m->failure = REASON_UNSEEN_IO;
    } else if (peer_sent(m, CONTROL_AT)) {
        begin_resend(m, m->peer.at);
    } else if (m->fenced) {
        if (!peer_sent(m, CONTROL_GO))
            begin_resend(m, m->out->start);
        else if (!delays_marker(m))
            begin_resend_with_marker(m, m->out->acked);
    } else if (m->return_out && m->writer != WRITER_STOPPING && !m->writer_is_gone && !keeps_marker(m)) {
        set_writer(m, WRITER_STOPPING, ANSWER_TIME);
        send_control(m, CONTROL_STOP, 0);
    } else if (m->writer == WRITER_STARTING && peer_sent(m, CONTROL_GO)) {
        set_writer(m, WRITER_FAST, NEVER);
        m->effects->publish(m);
    } else if (m->now >= m->writer_deadline || (m->return_out && m->writer_is_gone)) {
        fence(m, REASON_LINK);
    }
}

static void step_writer(struct machine *m)
{
    bool called_off = m->return_out || m->fenced || peer_sent(m, CONTROL_AT);
    switch (m->writer) {
    case WRITER_TCP:
    case WRITER_PAUSED:
        if (called_off)
            set_writer(m, WRITER_DONE, NEVER);
        else if (peer_sent(m, CONTROL_READY))
            start_behind_backlog(m);
        break;
    case WRITER_HOLDING:
        if (called_off)
            begin_resend(m, m->out->start);
        else if (peer_sent(m, CONTROL_READY))
            start_writer(m);
        else if (m->now >= m->writer_deadline)
            fence(m, REASON_LINK);
        break;
    case WRITER_STARTING:
    case WRITER_FAST:
    case WRITER_STOPPING:
        step_started_writer(m);
        break;
    case WRITER_RESENDING:
        resend(m);
        break;
    case WRITER_DONE:
        if (m->fenced || peer_sent(m, CONTROL_DONE) || m->now >= m->writer_deadline)
            m->writer_deadline = NEVER;
        if (m->owes_marker && m->effects->may_send_marker(m))
            begin_resend_with_marker(m, m->out->end);
        m->owes_marker = false;
        break;
    }
}

/* TCP goes on with the stream at `from`, after `skip` bytes that are not payload. */
static void rejoin_tcp(struct machine *m, uint64_t from, size_t skip)
{
    m->tcp_resumes_at = most(from, m->in->start);
    m->skip = skip;
    set_reader(m, READER_REJOINING);
    if (m->sent_controls & CONTROL_AT)
        send_control(m, CONTROL_DONE, 0);
}

static void accept_marker(struct machine *m, const struct tcp_peek *seen)
{
    uint64_t from;
    memcpy(&from, seen->bytes + SECRET_SIZE, sizeof from);
    m->owes_marker = le64toh(from) & MARKER_ASKS;
    from = le64toh(from) & ~MARKER_ASKS;
    fence(m, REASON_LINK);
    if (from < m->in->start || from > m->in->consumed)
        m->failure = REASON_PROTOCOL;
    else
        rejoin_tcp(m, from, MARKER_SIZE);
}

/* No marker: the writer took our AT, or never received GO. Anything else on TCP has bypassed the ring. */
static void accept_payload(struct machine *m)
{
    if (m->sent_controls & CONTROL_AT) {
        rejoin_tcp(m, m->frozen_at, 0);
        return;
    }
    fence(m, REASON_LINK);
    if (m->peer.arrived > m->in->start)
        m->failure = REASON_UNSEEN_IO;
    else
        rejoin_tcp(m, m->in->start, 0);
}

/* A FIN means that linger 0 was not armed, so a writer that last called itself idle has sent nothing since. */
static bool ring_is_whole(const struct machine *m, const struct tcp_peek *seen)
{
    return m->peer.complete || (seen->fin && m->peer.idle);
}

/* TCP has ended with nothing behind the start offset. */
static void accept_end(struct machine *m, const struct tcp_peek *seen)
{
    if (seen->fin && !ring_is_whole(m, seen)) {
        accept_payload(m);
        return;
    }
    m->writer_is_gone = true;
    if (!m->cause)
        m->cause = REASON_PEER;
    rejoin_tcp(m, m->in->consumed, 0);
}

/* Decides what TCP holds at the start offset. A marker travels in one segment, so fewer bytes are payload. */
static void judge(struct machine *m, const struct tcp_peek *seen)
{
    uint64_t before_start = m->in->start - least(m->in->start, m->in->consumed);
    if (seen->queued < before_start) {
        if (seen->broken || seen->fin)
            m->failure = REASON_UNSEEN_IO;
    } else if (seen->queued == before_start) {
        if (seen->broken || seen->fin)
            accept_end(m, seen);
    } else if (before_start) {
        if (seen->broken && m->return_in)
            m->failure = REASON_PEER; /* a marker may lie behind the unread bytes, and waiting will not tell */
    } else if (seen->queued >= MARKER_SIZE && !memcmp(seen->bytes, m->secret, SECRET_SIZE)) {
        accept_marker(m, seen);
    } else {
        accept_payload(m);
    }
}

static void step_unstarted_reader(struct machine *m)
{
    bool may_start = m->reader == READER_READY && peer_sent(m, CONTROL_START) &&
                     (m->in->consumed <= m->peer.start || (m->shares_cursor && m->peer.frozen));
    /* With a shared cursor the writer needs no GO, and may have died with bytes in the ring. */
    if (may_start && (m->shares_cursor || !(m->fenced || m->return_in))) {
        set_reader(m, READER_FAST);
        m->in->start = m->peer.start;
        send_control(m, CONTROL_GO, 0);
    } else if (m->return_in) {
        /* Without GO there can be no marker, so nothing needs confirming. */
        send_control(m, CONTROL_AT, m->in->consumed);
        send_control(m, CONTROL_DONE, 0);
        set_reader(m, READER_DONE);
    } else if (m->fenced || m->peer.frozen || peer_sent(m, CONTROL_START)) {
        set_reader(m, READER_DONE);
    } else if (m->reader == READER_TCP && m->effects->prepare_reader(m)) {
        set_reader(m, READER_READY);
        send_control(m, CONTROL_READY, 0);
    }
}

static void step_started_reader(struct machine *m, const struct tcp_peek *seen)
{
    bool returns = m->reader == READER_FAST && (m->return_in || (peer_sent(m, CONTROL_STOP) && !m->fenced));
    /* Left to the writer, the freeze comes when it is ready to resend, and until then the ring serves as usual. */
    bool leaves_freeze_to_writer = m->shares_cursor && !ring_is_read(m);
    if (m->fenced)
        m->reader_deadline = NEVER;
    if (m->peer.frozen) {
        rejoin_tcp(m, m->reader == READER_FROZEN ? m->frozen_at : m->in->consumed, 0);
    } else if (returns && !leaves_freeze_to_writer) {
        m->frozen_at = m->in->consumed;
        set_reader(m, READER_FROZEN);
        send_control(m, CONTROL_AT, m->frozen_at);
    } else if ((returns && !m->fenced) || m->now >= m->reader_deadline) {
        fence(m, returns ? REASON_PEER : REASON_LINK);
    } else {
        judge(m, seen);
    }
}

/* What TCP has yet to bring of the marker, and of the bytes that the program has had from the ring. */
static uint64_t duplicates(const struct machine *m)
{
    return m->skip + most(m->in->consumed, m->tcp_resumes_at) - m->tcp_resumes_at - m->discarded;
}

/* TCP has ended short of the ring's end, so the ring has the only copy. */
static void outlive_writer(struct machine *m, const struct tcp_peek *seen)
{
    bool is_whole = ring_is_whole(m, seen);
    if (!ring_is_read(m) && !m->must_settle)
        return;
    bool is_lost = !is_whole || (!ring_is_read(m) && !m->effects->refill(m));
    if (is_lost && !m->abandoned && (seen->fin || is_whole))
        m->failure = is_whole ? REASON_UNSETTLED : REASON_UNSEEN_IO;
    else if (is_whole && seen->broken && !m->peer_left_unread)
        m->effects->forgive_reset(m);
    set_reader(m, READER_DONE);
}

/* For a hand-over: the resend is under way, so the writer's death would be a reset, and TCP holds what it can. */
static bool resend_is_far_enough(struct machine *m, size_t queued)
{
    if (!m->must_settle || m->in->consumed + queued <= m->tcp_resumes_at)
        return false;
    if (m->reader_deadline == NEVER)
        m->reader_deadline = m->now + RESEND_TIME;
    return m->in->consumed + queued >= most(m->in->consumed + RESEND_AWAITED, m->in->shown) ||
           m->now >= m->reader_deadline;
}

/* Until the writer has disarmed linger 0 its death is a reset, which only we can forgive. */
static bool awaits_disarming(struct machine *m)
{
    if (!m->peer.complete || m->must_settle || m->abandoned)
        return false;
    m->reader_deadline = least(m->reader_deadline, m->now + DONE_TIME);
    return m->now < m->reader_deadline;
}

/* For machine_can_hand_over. No event tells of the acknowledgement. */
static void await_marker(struct machine *m)
{
    struct backlog backlog;
    if (!m->must_settle || !m->peer.idle || !m->sent_marker || m->marker_has_landed ||
        !m->effects->measure_backlog(m, &backlog))
        return;
    m->marker_has_landed = backlog.written - backlog.unacknowledged > m->out->start;
    if (!m->marker_has_landed)
        m->reader_deadline = least(m->reader_deadline, m->now + DONE_TIME);
}

static void step_rejoining_reader(struct machine *m, const struct tcp_peek *seen)
{
    size_t queued = seen->queued;
    if (queued && duplicates(m))
        m->peeked = PEEKED_NOT;
    for (size_t removed = 1; queued && duplicates(m) && removed; queued -= removed)
        m->discarded += removed = m->effects->discard(m, least(queued, duplicates(m)));
    bool has_ended = seen->fin || seen->broken;
    if (!duplicates(m) && (ring_is_read(m) || m->in->consumed + queued >= m->peer.arrived)) {
        if (!has_ended && awaits_disarming(m))
            return;
        if (seen->broken && m->peer.complete && !m->peer_left_unread)
            m->effects->forgive_reset(m);
        set_reader(m, READER_DONE);
    } else if (has_ended) {
        m->reader_deadline = NEVER;
        outlive_writer(m, seen);
    } else if (!duplicates(m) && resend_is_far_enough(m, queued)) {
        set_reader(m, READER_DONE);
    } else {
        m->reader_deadline = m->now < m->reader_deadline ? m->reader_deadline : NEVER;
        await_marker(m);
    }
}

/* A close with bytes unread is a reset, so nothing is left to settle, and the writer need not resend. */
static void abandon_input(struct machine *m)
{
    if (m->reader == READER_FAST)
        send_control(m, CONTROL_AT, most(m->peer.arrived, m->in->start));
    set_reader(m, READER_DONE);
}

static unsigned fingerprint(const struct machine *m)
{
    return (unsigned)m->writer << 8 | (unsigned)m->reader << 1 | m->fenced;
}

/* One peek serves a whole step, as whatever TCP brings meanwhile is an event that causes another. Only our own sends
 * and discards outdate it. */
static bool peek_if_needed(struct machine *m)
{
    if (m->peeked == PEEKED_AT_BYTES || (m->peeked == PEEKED_AT_STATE && !ring_serves(m)))
        return true;
    struct tcp_peek seen = {0};
    if (!m->effects->peek_tcp(m, &seen, ring_serves(m)))
        return false;
    m->seen = seen;
    m->peeked = ring_serves(m) ? PEEKED_AT_BYTES : PEEKED_AT_STATE;
    return true;
}

static void step_once(struct machine *m)
{
    /* Peek at TCP first: the control message for whatever the peer sent there went out before it. */
    if (!peek_if_needed(m)) {
        m->failure = REASON_UNSEEN_IO;
        return;
    }
    m->effects->read_peer_state(m, &m->peer);
    if (m->peer.broken || m->seen.broken)
        fence(m, m->seen.broken ? REASON_PEER : REASON_LINK);
    if (m->peer.corrupt) {
        m->failure = REASON_PROTOCOL;
        return;
    }

    unsigned before = fingerprint(m);
    step_writer(m);
    /* The writer goes first, so that an end which returns has stopped its own ring before the peer learns of it. */
    if (m->failure || fingerprint(m) != before)
        return;
    if (ring_serves(m) && m->abandoned && (!ring_is_read(m) || m->in->consumed < m->in->start))
        abandon_input(m);
    else if (reader_has_started(m))
        step_started_reader(m, &m->seen);
    else if (m->reader == READER_REJOINING)
        step_rejoining_reader(m, &m->seen);
    else if (m->reader != READER_DONE)
        step_unstarted_reader(m);
}

void machine_step(struct machine *m, uint64_t now)
{
    m->now = now;
    m->peeked = PEEKED_NOT;
    for (unsigned before = ~0U; !m->failure && before != fingerprint(m);) {
        before = fingerprint(m);
        step_once(m);
    }
}

void machine_init(struct machine *m, const struct effects *effects, struct outgoing *out, struct incoming *in,
                  const uint8_t secret[SECRET_SIZE])
{
    *m = (struct machine){.effects = effects, .out = out, .in = in};
    m->writer_deadline = m->reader_deadline = m->backlog_since = NEVER;
    memcpy(m->secret, secret, SECRET_SIZE);
}

void machine_hold(struct machine *m, uint64_t now)
{
    m->now = now;
    set_writer(m, WRITER_HOLDING, ANSWER_TIME);
    set_linger(m, true);
}

void machine_resume(struct machine *m)
{
    m->writer = WRITER_FAST;
    m->reader = READER_FAST;
    m->sent_controls = CONTROL_READY | CONTROL_START | CONTROL_GO;
    set_linger(m, true);
}

bool machine_is_steady(const struct machine *m)
{
    return m->writer == WRITER_FAST && m->reader == READER_FAST && m->in->consumed >= m->in->start && !m->failure;
}

void machine_before_send(struct machine *m)
{
    set_linger(m, true);
}

void machine_sender_is_idle(struct machine *m)
{
    if (m->linger_armed && m->writer == WRITER_FAST && m->effects->confirm_delivery(m))
        set_linger(m, false);
}

bool machine_is_calm(const struct machine *m)
{
    bool writer_is_calm = m->writer <= WRITER_FAST && m->writer != WRITER_PAUSED;
    return writer_is_calm && m->reader <= READER_FAST && !m->fenced && !m->cause && !m->failure;
}

bool machine_can_hand_over(const struct machine *m)
{
    if (m->writer != WRITER_DONE)
        return false;
    if (m->reader != READER_REJOINING)
        return m->reader == READER_DONE || (m->shares_cursor && m->reader == READER_FAST && m->fenced);
    /* An idle writer has disarmed linger 0. Its death is still a reset if our marker lies unread in its socket. */
    return !duplicates(m) && (!m->peer.idle || m->marker_has_landed);
}

void machine_give_up_ring(struct machine *m)
{
    set_reader(m, READER_DONE);
}

uint64_t machine_deadline(const struct machine *m)
{
    return least(m->writer_deadline, m->reader_deadline);
}

bool machine_finished(const struct machine *m)
{
    return m->writer == WRITER_DONE && m->reader == READER_DONE && m->writer_deadline == NEVER;
}

enum route machine_send_route(const struct machine *m)
{
    switch (m->writer) {
    case WRITER_TCP:
    case WRITER_DONE:
        return ROUTE_TCP;
    case WRITER_FAST:
        return ROUTE_RING;
    case WRITER_PAUSED:
    case WRITER_RESENDING:
        return ROUTE_WAIT;
    default:
        return ROUTE_HELD;
    }
}

enum route machine_receive_route(const struct machine *m, uint64_t *limit)
{
    *limit = UINT64_MAX;
    if (!ring_serves(m))
        return ROUTE_TCP;
    if (m->in->consumed < m->in->start) {
        *limit = m->in->start - m->in->consumed;
        return ROUTE_TCP;
    }
    if (m->reader == READER_FAST)
        return ROUTE_RING;
    /* The resend may never come: the writer may be dead or stopped, or idle and unaware of our AT. */
    *limit = m->peer.arrived - least(m->peer.arrived, m->in->consumed);
    return *limit ? ROUTE_FROZEN_RING : ROUTE_WAIT;
}
