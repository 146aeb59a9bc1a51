/* From `meet` to channel_opened, on the service thread. CM messages (cm/message.h) join two queue pairs. Over those
 * each end then sends a hello with its proof, and its verdict on the other's: so a round trip precedes any payload. */
#ifndef SDP_VERBS_HANDSHAKE_H
#define SDP_VERBS_HANDSHAKE_H

#include "sdp_core/verbs/channel.h"

/* handshake.c: what both ends do. */

enum reason handshake_begin(struct verbs_channel *self);
void handshake_process(struct verbs_channel *self); /* the inbox has changed */
void handshake_timed_out(struct verbs_channel *self);
void handshake_end(struct verbs_channel *self); /* stops connecting or listening */

bool handshake_needs_longer(struct channel *channel);

/* Enters a phase that must be over within cm_timeout_ms. */
void handshake_await(struct verbs_channel *self, enum phase phase);
/* Disconnects, and destroys the queue pair. */
void handshake_reset(struct verbs_channel *self);
void handshake_fail(struct verbs_channel *self, enum reason reason);
/* For a refusal, sent or received: logs the remedy. `peer` is the other end's last CM message. */
void handshake_refused(struct verbs_channel *self, enum refusal refusal, const struct cm_message *peer);
/* By the end that connected last, which is the connector on iWARP. */
void handshake_send_hello(struct verbs_channel *self, const struct region *peer_memory);

/* Adds what every CM message says of this end. */
void handshake_describe_self(const struct verbs_channel *self, struct cm_message *message);
/* Fills in terms.names, once the ports are known. */
void handshake_name_ends(struct verbs_channel *self, uint32_t peer_qpn);
/* Returns how many of this host's ports it wrote, best first. */
unsigned handshake_list_ports(const struct verbs_channel *self, struct cm_message *message,
                              struct port *ports[MAX_PORTS]);
struct region handshake_memory(const struct verbs_channel *self);
bool handshake_nonce(uint8_t nonce[NONCE_SIZE]);
unsigned allowed_managers(void);

static inline unsigned handshake_seed(const struct verbs_channel *self)
{
    return address_port(&self->meeting.local) ^ address_port(&self->meeting.peer);
}

/* connector.c: the TCP server's end. */

void connector_begin(struct verbs_channel *self);
void connector_resume(struct verbs_channel *self);
void connector_send_request(struct verbs_channel *self);
void connector_receive(struct verbs_channel *self, const struct cm_message *message);
void connector_cm_ended(struct verbs_channel *self, enum ending ending);
void connector_end(struct verbs_channel *self);
void connector_forked(void);

/* listener.c: the TCP client's end. */

bool listener_begin(struct verbs_channel *self);
/* For a CM connection that has no owner yet. `flaw` is cm_message_decode's. */
void listener_take_request(struct cm_connection *cm, const struct cm_message *request, enum reason flaw);
void listener_receive(struct verbs_channel *self, const struct cm_message *message);
void listener_end(struct verbs_channel *self);
void listener_forked(void);

/* trust.c */

enum credential trust_credential(enum trust trust);
enum refusal trust_compare(enum credential ours, enum credential theirs);
void trust_prove(const struct verbs_channel *self, struct hello *hello);
bool trust_verify(const struct verbs_channel *self, const struct hello *hello);
/* Once a process, if the reason has to do with keys. */
void trust_log_remedy(const struct verbs_channel *self, enum reason reason);

#endif
