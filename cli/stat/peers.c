/* A peer that stays on TCP may have no thread with which to say so. On one host, its own report does. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/message.h"
#include "cli/proc.h"
#include "cli/stat/stat.h"

struct end {
    struct address_text local, peer;
    uint64_t namespace; /* only where the addresses alone do not tell */
    const struct status_connection *connection;
};

static bool has_reason(const struct status_connection *c, enum reason reason)
{
    return !strncmp(c->reason, reason_code(reason), sizeof c->reason);
}

static bool blames_peer(const struct status_connection *c)
{
    return has_reason(c, REASON_NO_PEER) || has_reason(c, REASON_PEER);
}

static bool is_local(const struct status_connection *c)
{
    return address_is_loopback(&c->peer) || address_same_host(&c->local, &c->peer);
}

static bool blames_local_peer(const struct survey *survey)
{
    for_each_process (process, survey)
        for_each_connection (c, process)
            if (blames_peer(c) && is_local(c))
                return true;
    return false;
}

static int by_addresses(const void *one, const void *other)
{
    const struct end *a = one, *b = other;

    return strcmp(a->local.text, b->local.text)
               ?: strcmp(a->peer.text, b->peer.text) ?: (a->namespace > b->namespace) - (a->namespace < b->namespace);
}

static bool explains(const struct status_connection *theirs)
{
    return *theirs->reason && !blames_peer(theirs) && !has_reason(theirs, REASON_RENDEZVOUS) &&
           !has_reason(theirs, REASON_DECLINED);
}

static void take_reason(struct status_connection *ours, const struct status_connection *theirs)
{
    if (has_reason(ours, REASON_NO_PEER))
        snprintf(ours->reason, sizeof ours->reason, "%s", reason_code(REASON_DECLINED));
    memcpy(ours->peer_reason, theirs->reason, sizeof ours->peer_reason);
    memcpy(ours->particulars, theirs->particulars, sizeof ours->particulars);
}

void survey_add_peer_reasons(const struct survey *survey, const struct survey *others)
{
    struct end *ends = NULL;
    size_t count = 0;

    for_each_process (process, others) {
        uint64_t namespace = proc_namespace(process->pid, "net");
        for_each_connection (c, process) {
            if (!explains(c))
                continue;
            ends = grow_array(ends, count, sizeof *ends);
            ends[count++] =
                (struct end){address_text(&c->local), address_text(&c->peer), is_local(c) ? namespace : 0, c};
        }
    }
    if (!count)
        return;
    qsort(ends, count, sizeof *ends, by_addresses);
    for_each_process (process, survey) {
        uint64_t namespace = proc_namespace(process->pid, "net");
        for (uint32_t i = 0; i < process->head.connection_count; i++) {
            struct status_connection *c = &process->connections[i];
            struct end key = {address_text(&c->peer), address_text(&c->local), is_local(c) ? namespace : 0, NULL};
            const struct end *found = blames_peer(c) ? bsearch(&key, ends, count, sizeof key, by_addresses) : NULL;
            if (found)
                take_reason(c, found->connection);
        }
    }
    free(ends);
}

void survey_ask_local_peers(const struct survey *survey)
{
    bool is_abroad = false;

    if (!blames_local_peer(survey))
        return;
    for_each_process (process, survey)
        is_abroad |= proc_namespace_differs(process->pid, "net");
    struct survey others = inspect_all(is_abroad);
    survey_add_untracked(&others);
    survey_add_peer_reasons(survey, &others);
    survey_free(&others);
}
