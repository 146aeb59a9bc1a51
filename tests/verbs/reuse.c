/* usage: verbs_reuse SCHEDULES
 * Simulates one queue pair that passes from connection to connection, by the real reuse.c, under random orders of
 * events. No connection may get another's bytes or secret, or lose its own, and the queue pair must stay usable. */
#include <stdio.h>
#include <stdlib.h>

#include "sdp_core/verbs/reuse.h"

enum { EVENTS = 400, MOST_MESSAGES = 2 * EVENTS, SERVER_PORT = 80 };
enum kind { DATA, BYE, CLAIM, ACCEPT };
enum state { OPEN, DRAINING, PARKED };

/* A connection is known by its client port. */
struct message {
    enum kind kind;
    uint32_t value; /* a generation; for BYE, how much DATA came before it */
    struct claim claim;
};

static struct end {
    struct message wire[MOST_MESSAGES]; /* towards this end */
    unsigned posted, half_landed, polled;
    struct claim mailbox;

    struct reuse reuse;
    enum state state;
    struct claim connection, attempt; /* a port of 0 is none */
    unsigned sent;
    struct {
        struct claim from;
        unsigned count, announced;
        bool has_bye;
    } inbox;
} ends[2], *const client = &ends[0], *const server = &ends[1];

static unsigned seed, reuses, stale_acceptances;
static uint16_t last_port;

static void require(bool holds, const char *violation)
{
    if (holds)
        return;
    printf("seed %u: %s\n", seed, violation);
    exit(1);
}

static bool is_same(const struct claim *a, const struct claim *b)
{
    return a->client_port == b->client_port && a->secret[0] == b->secret[0];
}

static void post(const struct end *from, struct message message)
{
    struct end *to = from == client ? server : client;
    to->wire[to->posted++] = message;
}

/* A claim lands in two parts, and the next may do so before this one's completion is polled. */
static void land(struct end *end)
{
    if (end->half_landed == 2 * end->posted)
        return;
    const struct message *message = &end->wire[end->half_landed / 2];
    if (message->kind == CLAIM && end->half_landed % 2)
        end->mailbox = message->claim;
    else if (message->kind == CLAIM)
        end->mailbox.client_port = message->claim.client_port;
    end->half_landed++;
}

static void poll_one(struct end *end)
{
    if (end->polled == end->half_landed / 2)
        return;
    const struct message *message = &end->wire[end->polled++];
    if (message->kind == DATA) {
        require(!end->inbox.count++ || is_same(&end->inbox.from, &message->claim), "two connections' bytes are mixed");
        end->inbox.from = message->claim;
    } else if (message->kind == BYE) {
        reuse_hear_bye(&end->reuse, true);
        end->inbox.has_bye = true;
        end->inbox.announced = message->value;
    } else if (message->kind == CLAIM) {
        reuse_hear_claim(&end->reuse, message->value, &end->mailbox);
    } else {
        require(reuse_hear_accept(&end->reuse, message->value), "an honest peer is blamed");
    }
}

static void converse(struct end *end)
{
    if (end->state != OPEN)
        return;
    require(!end->inbox.count || is_same(&end->inbox.from, &end->connection), "a connection gets another's bytes");
    require(!end->inbox.has_bye || end->inbox.count == end->inbox.announced, "bytes are lost");
    post(end, (struct message){DATA, 0, end->connection});
    end->sent++;
}

static void say_bye(struct end *end)
{
    post(end, (struct message){.kind = BYE, .value = end->sent});
    end->state = DRAINING;
}

static void close_connection(struct end *end)
{
    if (end->state == OPEN)
        say_bye(end);
}

static void open_attempt(struct end *end)
{
    end->connection = end->attempt;
    end->attempt.client_port = 0;
    end->state = OPEN;
}

static void serve(struct end *end)
{
    if (end->state == DRAINING && reuse_may_park(&end->reuse)) {
        end->inbox.count = end->sent = 0;
        end->inbox.has_bye = false;
        end->state = PARKED;
    } else if (end->state == PARKED && end == client) {
        enum acceptance acceptance = reuse_take_acceptance(&end->reuse);
        bool opens = acceptance == ACCEPTED_LATEST && end->attempt.client_port;
        reuses += opens;
        stale_acceptances += acceptance == ACCEPTED_EARLIER;
        if (opens)
            open_attempt(end);
        else if (acceptance)
            say_bye(end);
    } else if (end->state == PARKED && reuse_accept(&end->reuse, end->attempt.client_port, SERVER_PORT)) {
        end->attempt.secret[0] = end->reuse.claim.secret[0];
        post(end, (struct message){.kind = ACCEPT, .value = end->reuse.generation});
        open_attempt(end);
    }
}

/* The server may come to a connection late, or never. */
static void begin_attempt(struct end *end)
{
    if (end == server) {
        end->attempt.client_port = (uint16_t)(last_port - random() % 2);
        return;
    }
    end->attempt.client_port = 0;
    if (end->state != PARKED || !reuse_claim(&end->reuse))
        return;
    last_port++;
    end->attempt = (struct claim){last_port, SERVER_PORT, {(uint8_t)last_port}};
    post(end, (struct message){CLAIM, end->reuse.generation, end->attempt});
}

static void settle(bool closes)
{
    for (unsigned turn = 0; turn < 4 * MOST_MESSAGES; turn++) {
        struct end *end = &ends[turn % 2];
        land(end);
        poll_one(end);
        serve(end);
        if (closes)
            close_connection(end);
    }
}

static void run_schedule(void)
{
    static void (*const events[])(struct end *) = {land,  land,     land,          poll_one,        poll_one,
                                                   serve, converse, begin_attempt, close_connection};
    srandom(seed);
    last_port = 2;
    *client = *server = (struct end){.connection.client_port = last_port, .reuse.generation = GENERATIONS - 2};
    for (unsigned left = EVENTS; left; left--) {
        struct end *end = &ends[random() % 2];
        events[(size_t)random() % (sizeof events / sizeof *events)](end);
    }
    settle(true);
    begin_attempt(client);
    server->attempt.client_port = last_port;
    settle(false);
    require(client->state == OPEN && server->state == OPEN && is_same(&client->connection, &server->connection),
            "the queue pair is of no more use");
}

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;
    unsigned long schedules = strtoul(argv[1], NULL, 10);
    for (seed = 1; seed <= schedules; seed++)
        run_schedule();
    printf("%u reuses, and %u acceptances of a claim that was replaced\n", reuses, stale_acceptances);
    return stale_acceptances ? 0 : 3;
}
