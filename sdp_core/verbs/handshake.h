/* From `open` to path_events.opened, on the service thread. CM messages (cm/message.h) join two queue pairs. Over those
 * each end then sends a hello with its proof, and its verdict on the other's: so a round trip precedes any payload. */
#ifndef SDP_VERBS_HANDSHAKE_H
#define SDP_VERBS_HANDSHAKE_H

#include "sdp_core/verbs/queue_pair.h"

enum phase {
    PHASE_WAITING,        /* the listener awaits a REQUEST; the connector, its next round */
    PHASE_CONNECTING,     /* the connector awaits its CM connection */
    PHASE_REQUESTED,      /* and then the REPLY */
    PHASE_REPLIED,        /* the listener awaits the CONFIRM */
    PHASE_AUTHENTICATING, /* the queue pair is connected, and the proofs are on their way */
    PHASE_ENDED,          /* it has failed, or the channel was closed */
};

/* Masks have a bit for each manager. */
struct connecting {
    uint8_t viable, tried, put_last, refused_once;
    uint8_t fallback; /* as in the last REQUEST */
    bool peer_listens, is_active, queued, was_refused, has_iwarp;
    struct port_info offered[MAX_PORTS];
    struct cm_message redirect; /* the last one; its kind is 0 until then */
    uint64_t pause;
    TAILQ_ENTRY(handshake) link;
    LIST_ENTRY(handshake) overdue; /* while it is blocked for longer than an answer may take */
};

struct listening {
    void *handles[MANAGER_COUNT];
    bool listed;
    LIST_ENTRY(handshake) link;
};

enum step_result { STEP_DONE, STEP_FAILED, STEP_LACKS_MEMORY, STEP_REFUSED };
typedef void step_sequel(struct handshake *, enum step_result);

/* A step that can block. Until it ends, the queue pair is the step's, and what the manager reports is held back. */
struct step {
    struct blocking_call call;
    step_sequel *sequel;
    struct connect_plan plan;
    struct cm_message said, heard; /* the message that the step leads to, and the other end's */
    size_t heard_size;             /* if that has come meanwhile */
    enum step_result result;
    enum ending ending;
    bool has_ended;
    bool awaits_answer; /* until iWARP's connect has one, destroying its id or its queue pair blocks */
};

/* Under the control lock. */
struct handshake {
    struct verbs_channel *verbs;
    struct queue_pair *queue_pair; /* that channel's */
    struct rendezvous rendezvous;
    enum phase phase;
    bool is_started;
    struct timer timer;
    unsigned extensions; /* of this phase's time */
    enum credential credential;
    enum reason declines; /* then this end only tells the peer so, by scm */
    struct terms terms;
    struct step step;
    struct connecting connecting;
    struct listening listening;
};

/* handshake.c: what both ends do. */

/* Sets verbs->handshake, which waits for handshake_start. That is false if this end cannot listen. */
enum reason handshake_begin(struct verbs_channel *verbs, const struct rendezvous *rendezvous);
/* Both in one, for an end that stays on TCP. False if it cannot. */
bool handshake_begin_declining(struct verbs_channel *verbs, const struct rendezvous *rendezvous, enum reason reason);
bool handshake_start(struct handshake *self);
/* Its channel closes, with no word to the connection. */
void handshake_abandon(struct handshake *self);
/* Gives a channel that is ready, by a handshake or from the pool, to its connection. */
void handshake_open_channel(struct verbs_channel *verbs);
/* Stops connecting or listening, and frees the handshake, if the channel has one. */
void handshake_destroy(struct verbs_channel *verbs);
/* The inbox has changed. If that opens the channel, the handshake is freed. */
void handshake_process(struct handshake *self);
bool handshake_needs_longer(struct channel *channel);

/* Enters a phase that must be over within cm_timeout_ms. */
void handshake_await(struct handshake *self, enum phase phase);
/* Disconnects, and destroys the queue pair. */
void handshake_reset(struct handshake *self);
/* The CM connection or the queue pair has failed: both ends start over. */
void handshake_start_over(struct handshake *self, enum ending ending);
void handshake_fail(struct handshake *self, enum reason reason);
/* Makes `message` say why this end stays on TCP. */
void handshake_word_decline(struct cm_message *message, enum reason reason);
/* For a refusal, sent or received: logs the remedy. `peer` is the other end's last CM message. */
void handshake_refused(struct handshake *self, enum refusal refusal, const struct cm_message *peer);
/* By the end that connected last, which is the connector on iWARP. */
void handshake_send_hello(struct handshake *self, const struct region *peer_memory);

/* Adds what every CM message says of this end. */
void handshake_describe_self(const struct handshake *self, struct cm_message *message);
/* Fills in terms.names, once the ports are known. */
void handshake_name_ends(struct handshake *self, uint32_t peer_qpn);
/* Returns how many of this host's ports it wrote, best first. */
unsigned handshake_list_ports(const struct handshake *self, struct cm_message *message, struct port *ports[MAX_PORTS]);
bool handshake_nonce(uint8_t nonce[NONCE_SIZE]);
unsigned allowed_managers(void);

static inline unsigned handshake_seed(const struct handshake *self)
{
    return address_port(&self->rendezvous.local) ^ address_port(&self->rendezvous.peer);
}

/* step.c */

/* Registers the memory, and carries step.plan out. */
void step_set_up(struct handshake *self, step_sequel *sequel);
/* Sends step.said as iWARP's connect. */
void step_connect(struct handshake *self, step_sequel *sequel);
/* Both return true if they have kept the news for later. */
bool step_holds_message(struct handshake *self, const void *bytes, size_t size);
bool step_holds_ending(struct handshake *self, enum ending ending);

/* Then it can be neither reset nor destroyed. */
static inline bool handshake_is_blocked(const struct handshake *self)
{
    return self->step.call.is_pending || self->step.awaits_answer;
}

/* connector.c: the TCP server's end. */

void connector_begin(struct handshake *self);
void connector_resume(struct handshake *self);
void connector_send_request(struct handshake *self);
void connector_receive(struct handshake *self, const struct cm_message *message);
void connector_cm_ended(struct handshake *self, enum ending ending);
void connector_is_overdue(struct handshake *self);
void connector_end(struct handshake *self);
void connector_forked(void);

/* listener.c: the TCP client's end. */

bool listener_begin(struct handshake *self);
/* For a CM connection that has no owner yet. `flaw` is cm_message_decode's. */
void listener_take_request(struct cm_connection *cm, const struct cm_message *request, enum reason flaw);
void listener_receive(struct handshake *self, const struct cm_message *message);
void listener_end(struct handshake *self);
void listener_forked(void);

/* trust.c */

enum credential trust_credential(enum trust trust);
enum refusal trust_compare(enum credential ours, enum credential theirs);
void trust_prove(const struct handshake *self, struct hello *hello);
bool trust_verify(const struct handshake *self, const struct hello *hello);
/* Once a process, if the reason has to do with keys. */
void trust_log_remedy(const struct handshake *self, enum reason reason);

#endif
