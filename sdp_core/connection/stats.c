#include "sdp_core/connection/stats.h"

#include <stdio.h>
#include <sys/stat.h>

#include "sdp_core/base/tcp.h"
#include "sdp_core/connection/connection.h"
#include "sdp_core/connection/summary.h"
#include "sdp_core/connection/summary_link.h"

/* A report must not wait for a direction's lock, and may be a moment out of date. */
#define LOAD_RELAXED(value) __atomic_load_n(&(value), __ATOMIC_RELAXED)

struct process_stats process_stats;

static uint64_t distance(uint64_t from, uint64_t to)
{
    return to > from ? to - from : 0;
}

static void add(struct traffic *sum, struct traffic more)
{
    sum->sent += more.sent;
    sum->received += more.received;
    sum->zero_copied += more.zero_copied;
}

/* What is resent over TCP does not count. */
static struct traffic on_channel(const struct connection *c)
{
    const struct channel *channel = c->stream.channel;
    const struct machine *m = &c->stream.machine;
    struct traffic traffic = {0};
    if (!channel)
        return traffic;
    if (LOAD_RELAXED(m->sent_controls) & CONTROL_START) {
        uint64_t end = LOAD_RELAXED(channel->out.end);
        if (LOAD_RELAXED(m->writer) >= WRITER_RESENDING)
            end = least(end, LOAD_RELAXED(m->peer.controls) & CONTROL_AT ? LOAD_RELAXED(m->peer.at)
                                                                         : LOAD_RELAXED(channel->out.acked));
        traffic.sent = distance(LOAD_RELAXED(channel->out.start), end);
        traffic.zero_copied = least(LOAD_RELAXED(channel->zero_copied), traffic.sent);
    }
    if (LOAD_RELAXED(m->sent_controls) & CONTROL_GO) {
        uint64_t end = LOAD_RELAXED(channel->in.consumed);
        if (LOAD_RELAXED(m->reader) >= READER_FROZEN) /* the cursor goes on with TCP's bytes */
            end = least(end, LOAD_RELAXED(m->sent_controls) & CONTROL_AT ? LOAD_RELAXED(m->frozen_at)
                                                                         : LOAD_RELAXED(m->peer.arrived));
        traffic.received = distance(LOAD_RELAXED(channel->in.start), end);
    }
    return traffic;
}

static void add_to_totals(struct connection *c, struct traffic traffic)
{
    struct traffic *reported = &c->stats.reported;
    TOTALS_ADD(sent, distance(reported->sent, traffic.sent));
    TOTALS_ADD(received, distance(reported->received, traffic.received));
    reported->sent = most(reported->sent, traffic.sent);
    reported->received = most(reported->received, traffic.received);
}

/* A reset has been counted. A return that the peer asked for is that end's to count by its reason. */
static void count_ending(const struct connection *c)
{
    const struct machine *m = &c->stream.machine;
    if (m->cause == REASON_LINK)
        TOTALS_ADD(link_failures, 1);
    if (m->failure)
        return;
    if (c->reason == REASON_CLOSED || c->reason == REASON_PEER)
        TOTALS_ADD(closes, 1);
    else
        TOTALS_ADD(fallbacks[c->reason], 1);
}

void stats_established(struct connection *c)
{
    if (!c->stats.entry)
        c->stats.entry = summary_new_entry();
    stats_stays(c);
}

void stats_stays(struct connection *c)
{
    if (!c->stats.entry || c->stats.entry->moves)
        return;
    c->stats.entry->reason = (uint8_t)c->reason;
    summary_publish(c->stats.entry);
}

/* Forked relatives share the entry, and each sees the kernel's counts of the whole socket. */
void stats_closing(struct connection *c)
{
    struct summary_entry *entry = c->stats.entry;
    uint64_t sent = 0, received = 0;
    if (!entry)
        return;
    tcp_carried(c->stream.fd, c->stream.rendezvous.role == ROLE_CLIENT, &sent, &received);
    entry->tcp_sent = most(entry->tcp_sent, sent);
    entry->tcp_received = most(entry->tcp_received, received);
    summary_publish(entry);
}

void stats_moved(struct connection *c)
{
    struct summary_entry *entry = c->stats.entry;
    process_stats.moves++;
    TOTALS_ADD(moves, 1);
    c->stats.reported = (struct traffic){0};
    if (entry) {
        entry->moves++;
        entry->transport = (uint8_t)c->stream.channel->path->transport;
        entry->reason = REASON_NONE;
        summary_publish(entry);
    }
}

void stats_returned(struct connection *c)
{
    struct summary_entry *entry = c->stats.entry;
    struct traffic traffic = on_channel(c);
    add_to_totals(c, traffic);
    count_ending(c);
    process_stats.returns++;
    c->stats.returns++;
    add(&process_stats.ended, traffic);
    add(&c->stats.ended, traffic);
    if (entry) {
        add(&entry->moved, traffic);
        entry->reason = (uint8_t)c->reason;
        stats_closing(c);
    }
}

void stats_confined(void)
{
    list_for_each (c, LIST_FIRST(&connections), link.le_next) {
        stats_closing(c);
        c->stats.entry = NULL;
    }
    summary_flush();
    summary_link_close();
}

void stats_forked(void)
{
    process_stats = (struct process_stats){0};
}

void stats_of_process(struct status_head *head)
{
    head->moves = process_stats.moves;
    head->returns = process_stats.returns;
    head->moved = process_stats.ended;
    list_for_each (c, LIST_FIRST(&connections), link.le_next) {
        struct traffic traffic = on_channel(c);
        add(&head->moved, traffic);
        add_to_totals(c, traffic);
    }
    head->totals_id = totals.id;
    for (size_t i = 0; i < sizeof head->totals / sizeof(uint64_t); i++)
        ((uint64_t *)&head->totals)[i] = LOAD_RELAXED(((uint64_t *)totals.counts)[i]);
}

static void look_into_rings(struct stream *s, struct status_connection *record)
{
    struct channel *channel = s->channel;
    if (lock_try(&s->in.lock)) {
        record->unread = s->in.fast ? (uint32_t)channel->path->readable(channel) : 0;
        lock_drop(&s->in.lock);
    }
    if (lock_try(&s->out.lock)) {
        if (s->machine.writer == WRITER_FAST) {
            channel->path->collect_credit(channel);
            record->unacknowledged = (uint32_t)distance(channel->out.acked, channel->out.end);
        }
        lock_drop(&s->out.lock);
    }
}

void stats_of_connection(struct connection *c, struct status_connection *record)
{
    struct stat status = {0};
    SYS(fstat, c->stream.fd, &status);
    if (!address_port(&c->stream.rendezvous.local))
        stream_learn_addresses(&c->stream);
    *record = (struct status_connection){.local = c->stream.rendezvous.local,
                                         .peer = c->stream.rendezvous.peer,
                                         .is_server = c->stream.rendezvous.role == ROLE_SERVER,
                                         .is_returning = c->stream.channel && c->stream.returning,
                                         .returns = c->stats.returns,
                                         .inode = status.st_ino,
                                         .moved = c->stats.ended};
    add(&record->moved, on_channel(c));
    /* Our own counts stop once a connection is on TCP for good, and the kernel's are unsure once it has ended. */
    struct backlog backlog = {0};
    bool is_open = tcp_written(c->stream.fd, !record->is_server, &backlog);
    record->tcp_sent = is_open ? backlog.written : most(backlog.written, c->stream.out.tcp_bytes);
    if (!tcp_read(c->stream.fd, 0, &record->tcp_received))
        record->tcp_received = most(record->tcp_received, c->stream.in.tcp_bytes);
    if (c->reason == REASON_KERNEL_FAMILY)
        snprintf(record->path, sizeof record->path, "%s", transport_names[c->family.transport]);
    if (!c->stream.channel) {
        bool is_first_attempt = c->reason == REASON_NOT_BUSY && !connection_is_on_tcp(c);
        snprintf(record->reason, sizeof record->reason, "%s",
                 reason_code(is_first_attempt ? REASON_RENDEZVOUS : c->reason));
        if (c->peer_reason && (c->reason == REASON_DECLINED || c->reason == REASON_RESOURCES))
            snprintf(record->peer_reason, sizeof record->peer_reason, "%s", reason_code(c->peer_reason));
        else
            snprintf(record->particulars, sizeof record->particulars, "%s", stream_particulars(&c->stream, c->reason));
        return;
    }
    snprintf(record->path, sizeof record->path, "%s", c->stream.channel->path->name);
    snprintf(record->device, sizeof record->device, "%s", c->stream.channel->device ?: "");
    look_into_rings(&c->stream, record);
}
