#include "sdp_core/machine.h"

#include <endian.h>
#include <string.h>

#include "sdp_core/base/clock.h"
#include "sdp_core/base/sys.h"

/* A dead link shows sooner, as the path's own error; a timer that fires early risks a reset. */
#define ANSWER_TIME SECOND
#define DONE_TIME (200 * MILLISECOND)
#define MARKER_TIME (10 * SECOND)
/* In a marker's offset: "my reader is undecided, so send a marker even if you have nothing to resend". */
#define MARKER_ASKS (UINT64_C(1) << 63)

static bool heard(const struct machine *m, enum word word)
{
    return m->news.heard & word;
}

static bool reader_has_started(const struct machine *m)
{
    return m->reader == READER_FAST || m->reader == READER_FROZEN;
}

static void say(struct machine *m, enum word word, uint64_t offset)
{
    m->said |= word;
    m->effects->say(m, word, offset);
}

static void fence(struct machine *m, enum reason cause)
{
    if (m->fenced)
        return;
    m->fenced = true;
    m->effects->fence(m);
    m->effects->hear(m, &m->news);
    if (!m->cause)
        m->cause = heard(m, WORD_AT) ? REASON_PEER : cause;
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
    if (state != READER_FROZEN)
        m->marker_deadline = NEVER;
}

static void begin_resend(struct machine *m, uint64_t from)
{
    m->resend_at = most(from, m->out->start);
    if (m->resend_at > m->out->end || m->resend_at < m->out->acked)
        m->failure = REASON_PROTOCOL;
    m->resent_bytes = m->resend_at < m->out->end;
    set_writer(m, WRITER_RESENDING, NEVER);
}

/* The reader's cursor is unknown, so the marker tells it where the resend begins. */
static void begin_resend_with_marker(struct machine *m, uint64_t from)
{
    begin_resend(m, from);
    bool asks = m->must_settle && reader_has_started(m) && !m->news.frozen;
    uint64_t offset = htole64(m->resend_at | (asks ? MARKER_ASKS : 0));
    memcpy(m->marker, m->secret, SECRET_SIZE);
    memcpy(m->marker + SECRET_SIZE, &offset, sizeof offset);
    m->marker_left = MARKER_SIZE;
}

static void resend(struct machine *m)
{
    long sent = 1;
    while (m->marker_left &&
           (sent = m->effects->resend(m, m->marker + MARKER_SIZE - m->marker_left, 0, m->marker_left)) > 0)
        m->marker_left -= (size_t)sent;
    while (sent > 0 && m->resend_at < m->out->end &&
           (sent = m->effects->resend(m, NULL, m->resend_at, m->out->end - m->resend_at)) > 0)
        m->resend_at += (uint64_t)sent;
    if (sent == RESEND_BLOCKED)
        return;
    m->effects->release_writer(m);
    /* The reader may still be confirming its AT, which needs our end of the channel. */
    set_writer(m, WRITER_DONE, heard(m, WORD_AT) ? DONE_TIME : NEVER);
}

static void start_writer(struct machine *m)
{
    set_writer(m, WRITER_STARTING, ANSWER_TIME);
    say(m, WORD_START, m->out->start);
}

static void step_started_writer(struct machine *m)
{
    if (heard(m, WORD_AT)) {
        begin_resend(m, m->news.at);
    } else if (m->fenced) {
        if (heard(m, WORD_GO))
            begin_resend_with_marker(m, m->out->acked);
        else
            begin_resend(m, m->out->start);
    } else if (m->return_out && m->writer != WRITER_STOPPING) {
        set_writer(m, WRITER_STOPPING, ANSWER_TIME);
        say(m, WORD_STOP, 0);
    } else if (m->writer == WRITER_STARTING && heard(m, WORD_GO)) {
        set_writer(m, WRITER_FAST, NEVER);
        m->effects->publish(m);
    } else if (m->now >= m->writer_deadline) {
        fence(m, REASON_LINK);
    }
}

static void step_writer(struct machine *m)
{
    bool called_off = m->return_out || m->fenced || heard(m, WORD_AT);
    switch (m->writer) {
    case WRITER_TCP:
        if (called_off)
            set_writer(m, WRITER_DONE, NEVER);
        else if (heard(m, WORD_READY) && m->effects->prepare_writer(m))
            start_writer(m);
        break;
    case WRITER_HOLDING:
        if (called_off)
            begin_resend(m, m->out->start);
        else if (heard(m, WORD_READY))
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
        if (m->fenced || heard(m, WORD_DONE) || m->now >= m->writer_deadline)
            m->writer_deadline = NEVER;
        if (m->owes_marker && m->effects->reclaim_writer(m))
            begin_resend_with_marker(m, m->out->end);
        m->owes_marker = false;
        break;
    }
}

/* TCP goes on with the stream at `from`, after `extra` bytes that are not payload. */
static void rejoin_tcp(struct machine *m, uint64_t from, size_t extra)
{
    m->skip = extra + most(m->in->consumed, from) - from;
    set_reader(m, m->skip ? READER_SKIPPING : READER_DONE);
    if (m->said & WORD_AT)
        say(m, WORD_DONE, 0);
}

static void accept_marker(struct machine *m, const struct sighting *seen)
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

/* No marker: the writer took our AT, or never heard GO. Anything else on TCP has bypassed the ring. */
static void accept_payload(struct machine *m)
{
    if (m->said & WORD_AT) {
        rejoin_tcp(m, most(m->frozen_at, m->in->start), 0);
        return;
    }
    fence(m, REASON_LINK);
    if (m->news.arrived > m->in->start)
        m->failure = REASON_UNSEEN_IO;
    else
        rejoin_tcp(m, m->in->start, 0);
}

/* Decides what the TCP bytes at the start offset are. */
static void judge(struct machine *m, const struct sighting *seen)
{
    bool like_marker = !memcmp(seen->bytes, m->secret, least(seen->count, SECRET_SIZE));
    if (!seen->count && seen->broken) {
        /* No resend will come, so an end that leaves has nothing to wait for; others drain the ring first. */
        bool drained = m->in->consumed >= m->news.arrived;
        if (!drained && !m->return_in)
            return;
        if (drained && m->news.complete && !m->resent_bytes)
            m->effects->forgive_reset(m);
        set_reader(m, READER_DONE);
    } else if (like_marker && seen->count == MARKER_SIZE) {
        accept_marker(m, seen);
    } else if (!like_marker || (seen->fin && !seen->broken)) {
        accept_payload(m);
    } else if (seen->count) {
        m->marker_deadline = least(m->marker_deadline, m->now + MARKER_TIME);
        if (seen->broken || m->now >= m->marker_deadline)
            m->failure = REASON_UNSETTLED;
    }
}

static void step_unstarted_reader(struct machine *m)
{
    if (m->return_in) {
        /* Without GO there can be no marker, so nothing needs confirming. */
        say(m, WORD_AT, m->in->consumed);
        say(m, WORD_DONE, 0);
        set_reader(m, READER_DONE);
    } else if (m->reader == READER_READY && heard(m, WORD_START) && !m->news.frozen) {
        bool given_up = m->in->consumed > m->news.start || (m->fenced && !m->news.complete);
        set_reader(m, given_up ? READER_DONE : READER_FAST);
        if (!given_up) {
            m->in->start = m->news.start;
            say(m, WORD_GO, 0);
        }
    } else if (m->fenced || m->news.frozen) {
        set_reader(m, READER_DONE);
    } else if (m->reader == READER_TCP && m->effects->prepare_reader(m)) {
        set_reader(m, READER_READY);
        say(m, WORD_READY, 0);
    }
}

static void step_started_reader(struct machine *m, const struct sighting *seen, bool at_start)
{
    if (m->fenced)
        m->reader_deadline = NEVER;
    if (m->news.frozen) {
        rejoin_tcp(m, most(m->reader == READER_FROZEN ? m->frozen_at : m->in->consumed, m->in->start), 0);
    } else if (m->reader == READER_FAST && (m->return_in || (heard(m, WORD_STOP) && !m->fenced))) {
        m->frozen_at = m->in->consumed;
        set_reader(m, READER_FROZEN);
        say(m, WORD_AT, m->frozen_at);
    } else if (m->now >= m->reader_deadline) {
        fence(m, REASON_LINK);
    } else if (at_start) {
        judge(m, seen);
    } else if (seen->broken && !seen->count) {
        set_reader(m, READER_DONE); /* bytes before the start are lost, so the ring is of no use */
    } else if (seen->broken && m->return_in) {
        m->failure = REASON_PEER; /* a marker may lie behind the unread bytes, and waiting will not tell */
    }
}

static void step_skipping_reader(struct machine *m, const struct sighting *seen)
{
    size_t removed = 1;
    while (m->skip && (removed = m->effects->discard(m, m->skip)))
        m->skip -= removed;
    /* `seen` is older than the last discard: what had ended then has nothing more to bring. */
    if (!m->skip || seen->broken)
        set_reader(m, READER_DONE);
    else if (seen->fin)
        m->failure = REASON_PROTOCOL;
}

static unsigned fingerprint(const struct machine *m)
{
    return (unsigned)m->writer << 8 | (unsigned)m->reader << 1 | m->fenced;
}

static void step_once(struct machine *m)
{
    /* Look before hearing: whatever the peer sent on TCP, it has told the channel first. */
    struct sighting seen = {0};
    bool at_start = reader_has_started(m) && m->in->consumed >= m->in->start;
    m->effects->look(m, &seen, reader_has_started(m));
    m->effects->hear(m, &m->news);
    if (m->news.broken || seen.broken)
        fence(m, seen.broken ? REASON_PEER : REASON_LINK);
    if (m->news.corrupt) {
        m->failure = REASON_PROTOCOL;
        return;
    }

    unsigned before = fingerprint(m);
    step_writer(m);
    /* The writer goes first, so that an end which leaves has stopped its own ring before the peer hears of it. */
    if (m->failure || fingerprint(m) != before)
        return;
    if (reader_has_started(m))
        step_started_reader(m, &seen, at_start);
    else if (m->reader == READER_SKIPPING)
        step_skipping_reader(m, &seen);
    else if (m->reader != READER_DONE)
        step_unstarted_reader(m);
}

void machine_step(struct machine *m, uint64_t now)
{
    m->now = now;
    for (unsigned before = ~0U; !m->failure && before != fingerprint(m);) {
        before = fingerprint(m);
        step_once(m);
    }
}

void machine_init(struct machine *m, const struct effects *effects, struct outgoing *out, struct incoming *in,
                  const uint8_t secret[SECRET_SIZE])
{
    *m = (struct machine){.effects = effects, .out = out, .in = in};
    m->writer_deadline = m->reader_deadline = m->marker_deadline = NEVER;
    memcpy(m->secret, secret, SECRET_SIZE);
}

void machine_hold(struct machine *m, uint64_t now)
{
    m->now = now;
    set_writer(m, WRITER_HOLDING, ANSWER_TIME);
}

uint64_t machine_deadline(const struct machine *m)
{
    return least(m->writer_deadline, least(m->reader_deadline, m->marker_deadline));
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
    case WRITER_RESENDING:
        return ROUTE_WAIT;
    default:
        return ROUTE_HELD;
    }
}

enum route machine_receive_route(const struct machine *m, uint64_t *limit)
{
    *limit = UINT64_MAX;
    if (m->reader == READER_SKIPPING)
        return ROUTE_WAIT;
    if (!reader_has_started(m))
        return ROUTE_TCP;
    if (m->in->consumed < m->in->start) {
        *limit = m->in->start - m->in->consumed;
        return ROUTE_TCP;
    }
    /* After a fence an idle writer may never learn of our AT, so the ring must go on serving. */
    return m->reader == READER_FAST || m->fenced ? ROUTE_RING : ROUTE_WAIT;
}
