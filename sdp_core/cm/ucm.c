/* The `ucm` manager: CM messages are datagrams, repeated until the next one comes. A REQUEST goes to the process that
 * sent a REDIRECT for this connection, or else to those known from earlier ones. A REDIRECT also brings a cookie: since
 * that went to the TCP peer's address, the cookie later vouches for the address. */
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "conf/conf.h"
#include "sdp_core/base/clock.h"
#include "sdp_core/base/sys.h"
#include "sdp_core/cm/directory.h"
#include "sdp_core/cm/manager.h"
#include "sdp_core/cm/pairing.h"

enum { COOKIES = 1024, SEARCH_ROUNDS = 4 };

/* Given to a connecting host. The low bits of its number say where it is kept. */
struct cookie {
    uint64_t number;
    union address holder;
};

struct ucm_connection {
    struct cm_connection cm;
    uint8_t nonce[NONCE_SIZE];
    bool is_connector, found;
    struct ud_address peer;                   /* once found */
    struct known_peer *asked[MAX_CANDIDATES]; /* until then: those that have not answered */
    unsigned asked_count;
    enum cm_message_kind heard; /* the last one, to tell repeats */
    struct cm_message said;
    unsigned repeats;
    struct timer timer;
    LIST_ENTRY(ucm_connection) link;
};

static void report_new_connections(struct work_item *work);

static struct memory {
    struct directory known;
    struct cookie cookies[COOKIES];
    unsigned cookie_total;
} * memory;
static LIST_HEAD(, ucm_connection) connections, new_connections;
static struct work_item reporting = {.run = report_new_connections};

static void receive(const void *bytes, size_t size);

static bool start(void)
{
    if (!memory)
        memory = calloc(1, sizeof *memory);
    return memory && datagram_open(receive);
}

static void transmit(struct ucm_connection *self)
{
    if (self->found)
        datagram_send(&self->peer, &self->said);
    for (unsigned i = 0; !self->found && i < self->asked_count; i++) {
        self->said.cookie = self->asked[i]->cookie;
        datagram_send(&self->asked[i]->ud, &self->said);
    }
}

static void await_reply(struct ucm_connection *self)
{
    const struct settings *settings = conf_settings();
    timer_set(&self->timer, clock_now() + settings->cm_timeout_ms * MILLISECOND / (settings->cm_retries + 1));
}

static void reply_is_late(struct timer *timer)
{
    struct ucm_connection *self = CONTAINER_OF(timer, struct ucm_connection, timer);
    if (!self->found && self->repeats >= least(SEARCH_ROUNDS, conf_settings()->cm_retries)) {
        /* Those processes have ended, most likely. */
        for (unsigned i = 0; i < self->asked_count; i++)
            directory_forget(self->asked[i]);
        cm_handlers.ended(&self->cm, ENDING_REFUSED);
    } else if (self->repeats++ < conf_settings()->cm_retries) {
        transmit(self);
        await_reply(self);
    }
}

static bool send_message(struct cm_connection *cm, const struct cm_message *message)
{
    struct ucm_connection *self = (struct ucm_connection *)cm;
    self->said = *message;
    self->repeats = 0;
    memcpy(self->nonce, message->request_nonce, NONCE_SIZE);
    transmit(self);
    if (message->kind == CM_REQUEST || message->kind == CM_REPLY)
        await_reply(self);
    return datagram_own_address();
}

static void disconnect(struct cm_connection *cm)
{
    struct ucm_connection *self = (struct ucm_connection *)cm;
    timer_set(&self->timer, NEVER);
    LIST_REMOVE(self, link);
    free(self);
}

static struct ucm_connection *new_connection(void)
{
    struct ucm_connection *self = calloc(1, sizeof *self);
    if (self) {
        self->cm.manager = &ucm_manager;
        self->timer.due = reply_is_late;
    }
    return self;
}

static void report_new_connections(struct work_item *work)
{
    (void)work;
    for (struct ucm_connection *self; (self = LIST_FIRST(&new_connections));) {
        LIST_REMOVE(self, link);
        LIST_INSERT_HEAD(&connections, self, link);
        if (self->asked_count)
            cm_handlers.ready(&self->cm);
        else
            cm_handlers.ended(&self->cm, ENDING_REFUSED);
    }
}

static struct cm_connection *connect_to_client(const union address *local, const union address *peer,
                                               const struct cm_message *redirect)
{
    struct ucm_connection *self = start() ? new_connection() : NULL;
    if (!self)
        return NULL;
    self->cm.local = *local;
    self->cm.peer = *peer;
    self->is_connector = true;
    if (!redirect)
        self->asked_count = directory_candidates(&memory->known, peer, self->asked);
    else if (redirect->cookie && !pairing_obstacle(&datagram_own_address()->port, &redirect->ud))
        self->asked[self->asked_count++] = directory_add(
            &memory->known, &(struct known_peer){*peer, {redirect->ud, redirect->datagram}, redirect->cookie});
    LIST_INSERT_HEAD(&new_connections, self, link);
    work_schedule(&reporting);
    return &self->cm;
}

static void take_request(const struct cm_message *message, const struct ud_address *from, const void *bytes,
                         size_t size)
{
    const struct cookie *cookie = &memory->cookies[message->cookie % COOKIES];
    struct ucm_connection *self = message->cookie && cookie->number == message->cookie ? new_connection() : NULL;
    if (!self)
        return;
    self->cm.peer = cookie->holder;
    self->found = true;
    self->peer = *from;
    self->heard = CM_REQUEST;
    memcpy(self->nonce, message->request_nonce, NONCE_SIZE);
    LIST_INSERT_HEAD(&connections, self, link);
    cm_handlers.received(&self->cm, bytes, size);
}

/* Whether this is the reply that the search was for: one from the process that has the connection, or the last. */
static bool ends_search(struct ucm_connection *self, const struct cm_message *message, const struct ud_address *from)
{
    for (unsigned i = 0; i < self->asked_count; i++) {
        if (!ud_address_same(&self->asked[i]->ud, from))
            continue;
        self->asked[i] = self->asked[--self->asked_count];
        self->found = message->refusal != REFUSAL_NOT_HERE || !self->asked_count;
        self->peer = *from;
        break;
    }
    return self->found;
}

static void receive(const void *bytes, size_t size)
{
    struct cm_message message;
    if (cm_message_decode(&message, bytes, size))
        return;
    struct ud_address from = {message.ud, message.datagram};
    bool from_connector = message.kind == CM_REQUEST || message.kind == CM_CONFIRM;
    struct ucm_connection *self = LIST_FIRST(&connections);
    while (self &&
           (self->is_connector == from_connector || memcmp(self->nonce, message.request_nonce, NONCE_SIZE) != 0))
        self = LIST_NEXT(self, link);
    if (!self) {
        if (message.kind == CM_REQUEST)
            take_request(&message, &from, bytes, size);
    } else if (message.kind <= self->heard) {
        /* Our reply was lost. Only a CONFIRM has no timer to repeat it. */
        if (self->said.kind == CM_CONFIRM)
            transmit(self);
    } else if (self->found ? ud_address_same(&self->peer, &from) : ends_search(self, &message, &from)) {
        self->heard = message.kind;
        timer_set(&self->timer, NEVER);
        cm_handlers.received(&self->cm, bytes, size);
    }
}

static uint64_t cookie_for(const union address *host)
{
    for (unsigned i = 0; i < least(memory->cookie_total, COOKIES); i++)
        if (address_same_host(&memory->cookies[i].holder, host))
            return memory->cookies[i].number;
    uint64_t random = 0;
    if (SYS(getrandom, &random, sizeof random, GRND_NONBLOCK) != sizeof random)
        return 0;
    unsigned place = memory->cookie_total++ % COOKIES;
    memory->cookies[place] = (struct cookie){random / COOKIES * COOKIES + place, *host};
    return memory->cookies[place].number;
}

static void describe(void *handle, const union address *connector, struct cm_message *redirect)
{
    (void)handle;
    const struct ud_address *ud = datagram_own_address();
    if (!ud)
        return;
    redirect->ud = ud->port;
    redirect->datagram = ud->qpn;
    redirect->cookie = cookie_for(connector);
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
    LIST_INIT(&connections);
    LIST_INIT(&new_connections);
}

const struct connection_manager ucm_manager = {
    .id = MANAGER_UCM,
    .serves = is_not_iwarp,
    .listen = listen_at,
    .unlisten = unlisten,
    .connect = connect_to_client,
    .send = send_message,
    .disconnect = disconnect,
    .describe = describe,
    .retire = retire,
    .forked = forked,
};
