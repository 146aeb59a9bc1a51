/* The `ucm` manager: letters are datagrams, repeated until the next one comes. An OFFER goes to every process that is
 * known at the client's host. One becomes known by a REDIRECT, which also brings a ticket: since that went to the TCP
 * peer's address, the ticket later vouches for the address. */
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "conf/conf.h"
#include "sdp_core/base/clock.h"
#include "sdp_core/base/sys.h"
#include "sdp_core/cm/datagram.h"
#include "sdp_core/cm/manager.h"
#include "sdp_core/cm/pairing.h"

enum { KNOWN = 1024, TICKETS = 1024, CANDIDATES = 16, SEARCH_ROUNDS = 4 };

/* A listening process that this one may dial. */
struct acquaintance {
    union address host;
    struct contact contact;
    uint64_t ticket;
};

/* Given to a dialling host. The low bits of its number say where it is kept. */
struct ticket {
    uint64_t number;
    union address holder;
};

struct ucm_call {
    struct call call;
    uint8_t nonce[NONCE_SIZE];
    bool dialled, found;
    struct contact peer;                    /* once found */
    struct acquaintance *asked[CANDIDATES]; /* until then: those that have not answered */
    unsigned asked_count;
    enum letter_kind heard; /* the last one, to tell repeats */
    struct letter said;
    unsigned repeats;
    struct timer timer;
    LIST_ENTRY(ucm_call) link;
};

static void announce_new_calls(struct errand *errand);

static struct memory {
    struct acquaintance known[KNOWN];
    struct ticket tickets[TICKETS];
    unsigned known_total, ticket_total;
} * memory;
static LIST_HEAD(, ucm_call) calls, new_calls;
static struct errand announcement = {.run = announce_new_calls};

static void receive(const void *bytes, size_t size);

static bool start(void)
{
    if (!memory)
        memory = calloc(1, sizeof *memory);
    return memory && datagram_open(receive);
}

static bool same_contact(const struct contact *a, const struct contact *b)
{
    return a->qpn == b->qpn && a->port.lid == b->port.lid && !memcmp(a->port.gid, b->port.gid, sizeof a->port.gid);
}

static void transmit(struct ucm_call *self)
{
    if (self->found)
        datagram_send(&self->peer, &self->said);
    for (unsigned i = 0; !self->found && i < self->asked_count; i++) {
        self->said.ticket = self->asked[i]->ticket;
        datagram_send(&self->asked[i]->contact, &self->said);
    }
}

static void await_reply(struct ucm_call *self)
{
    const struct settings *settings = conf_settings();
    timer_set(&self->timer, clock_now() + settings->cm_timeout_ms * MILLISECOND / (settings->cm_retries + 1));
}

static void reply_is_late(struct timer *timer)
{
    struct ucm_call *self = CONTAINER_OF(timer, struct ucm_call, timer);
    if (!self->found && self->repeats >= least(SEARCH_ROUNDS, conf_settings()->cm_retries)) {
        /* Those processes have ended, most likely. */
        for (unsigned i = 0; i < self->asked_count; i++)
            self->asked[i]->host.any.sa_family = AF_UNSPEC;
        call_ended(&self->call, ENDING_REFUSED);
    } else if (self->repeats++ < conf_settings()->cm_retries) {
        transmit(self);
        await_reply(self);
    }
}

static bool send_letter(struct call *call, const struct letter *letter)
{
    struct ucm_call *self = (struct ucm_call *)call;
    self->said = *letter;
    self->repeats = 0;
    memcpy(self->nonce, letter->dial_nonce, NONCE_SIZE);
    transmit(self);
    if (letter->kind == LETTER_OFFER || letter->kind == LETTER_ANSWER)
        await_reply(self);
    return datagram_contact();
}

static void hang_up(struct call *call)
{
    struct ucm_call *self = (struct ucm_call *)call;
    timer_set(&self->timer, NEVER);
    LIST_REMOVE(self, link);
    free(self);
}

static struct ucm_call *new_call(void)
{
    struct ucm_call *self = calloc(1, sizeof *self);
    if (self) {
        self->call.manager = &ucm_manager;
        self->timer.due = reply_is_late;
    }
    return self;
}

static void announce_new_calls(struct errand *errand)
{
    (void)errand;
    for (struct ucm_call *self; (self = LIST_FIRST(&new_calls));) {
        LIST_REMOVE(self, link);
        LIST_INSERT_HEAD(&calls, self, link);
        if (self->asked_count)
            call_ready(&self->call);
        else
            call_ended(&self->call, ENDING_REFUSED);
    }
}

static struct call *dial(const union address *local, const union address *peer)
{
    struct ucm_call *self = start() ? new_call() : NULL;
    if (!self)
        return NULL;
    self->call.local = *local;
    self->call.peer = *peer;
    self->dialled = true;
    for (unsigned age = 1; age <= least(memory->known_total, KNOWN) && self->asked_count < CANDIDATES; age++) {
        struct acquaintance *known = &memory->known[(memory->known_total - age) % KNOWN];
        if (address_same_host(&known->host, peer))
            self->asked[self->asked_count++] = known;
    }
    LIST_INSERT_HEAD(&new_calls, self, link);
    errand_request(&announcement);
    return &self->call;
}

static void take_offer(const struct letter *letter, const struct contact *from, const void *bytes, size_t size)
{
    const struct ticket *ticket = &memory->tickets[letter->ticket % TICKETS];
    struct ucm_call *self = letter->ticket && ticket->number == letter->ticket ? new_call() : NULL;
    if (!self)
        return;
    self->call.peer = ticket->holder;
    self->found = true;
    self->peer = *from;
    self->heard = LETTER_OFFER;
    memcpy(self->nonce, letter->dial_nonce, NONCE_SIZE);
    LIST_INSERT_HEAD(&calls, self, link);
    call_received(&self->call, bytes, size);
}

/* Whether this is the reply that the search was for: one from the process that has the connection, or the last. */
static bool ends_search(struct ucm_call *self, const struct letter *letter, const struct contact *from)
{
    for (unsigned i = 0; i < self->asked_count; i++) {
        if (!same_contact(&self->asked[i]->contact, from))
            continue;
        self->asked[i] = self->asked[--self->asked_count];
        self->found = letter->refusal != REFUSAL_NOT_HERE || !self->asked_count;
        self->peer = *from;
        break;
    }
    return self->found;
}

static void receive(const void *bytes, size_t size)
{
    struct letter letter;
    if (letter_decode(&letter, bytes, size))
        return;
    struct contact from = {letter.contact, letter.datagram};
    bool from_dialler = letter.kind == LETTER_OFFER || letter.kind == LETTER_CONFIRM;
    struct ucm_call *self = LIST_FIRST(&calls);
    while (self && (self->dialled == from_dialler || memcmp(self->nonce, letter.dial_nonce, NONCE_SIZE) != 0))
        self = LIST_NEXT(self, link);
    if (!self) {
        if (letter.kind == LETTER_OFFER)
            take_offer(&letter, &from, bytes, size);
    } else if (letter.kind <= self->heard) {
        /* Our reply was lost. Only a CONFIRM has no timer to repeat it. */
        if (self->said.kind == LETTER_CONFIRM)
            transmit(self);
    } else if (self->found ? same_contact(&self->peer, &from) : ends_search(self, &letter, &from)) {
        self->heard = letter.kind;
        timer_set(&self->timer, NEVER);
        call_received(&self->call, bytes, size);
    }
}

static uint64_t ticket_for(const union address *host)
{
    for (unsigned i = 0; i < least(memory->ticket_total, TICKETS); i++)
        if (address_same_host(&memory->tickets[i].holder, host))
            return memory->tickets[i].number;
    uint64_t random = 0;
    if (SYS(getrandom, &random, sizeof random, GRND_NONBLOCK) != sizeof random)
        return 0;
    unsigned place = memory->ticket_total++ % TICKETS;
    memory->tickets[place] = (struct ticket){random / TICKETS * TICKETS + place, *host};
    return memory->tickets[place].number;
}

static void describe(const union address *dialler, struct letter *redirect)
{
    const struct contact *contact = datagram_contact();
    if (!contact)
        return;
    redirect->contact = contact->port;
    redirect->datagram = contact->qpn;
    redirect->ticket = ticket_for(dialler);
}

static void learn(const union address *listener, const struct letter *redirect)
{
    struct acquaintance fresh = {*listener, {redirect->contact, redirect->datagram}, redirect->ticket};
    if (!fresh.ticket || !start() || pairing_obstacle(&datagram_contact()->port, &fresh.contact.port))
        return;
    for (unsigned i = 0; i < least(memory->known_total, KNOWN); i++) {
        struct acquaintance *known = &memory->known[i];
        if (address_same_host(&known->host, listener) && same_contact(&known->contact, &fresh.contact)) {
            *known = fresh;
            return;
        }
    }
    memory->known[memory->known_total++ % KNOWN] = fresh;
}

static void *listen_at(const union address *local, int socket)
{
    (void)local;
    (void)socket;
    return start() ? memory : NULL;
}

static void unlisten(void *handle)
{
    (void)handle;
}

static void retire(void)
{
    datagram_close();
    free(memory);
    memory = NULL;
}

static void forked(void)
{
    datagram_forked();
    memory = NULL;
    LIST_INIT(&calls);
    LIST_INIT(&new_calls);
}

const struct connection_manager ucm_manager = {
    .id = MANAGER_UCM,
    .serves = is_not_iwarp,
    .listen = listen_at,
    .unlisten = unlisten,
    .dial = dial,
    .send = send_letter,
    .hang_up = hang_up,
    .describe = describe,
    .learn = learn,
    .retire = retire,
    .forked = forked,
};
