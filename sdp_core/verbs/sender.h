/* The send queue of one queue pair. */
#ifndef SDP_VERBS_SENDER_H
#define SDP_VERBS_SENDER_H

#include "sdp_core/verbs/channel.h"

/* Sends what is due, now or as soon as there is room. Holding no lock of the path's. */
void sender_schedule(struct sender *sender, unsigned due);
void sender_close(struct sender *sender, bool parks);
bool verbs_confirm_delivery(struct channel *channel);

/* Under the completion queue's lock. */
void sender_complete(struct sender *sender, uint64_t id);
void sender_note_replaced_receive(struct sender *sender);
void sender_resume(struct sender *sender); /* the peer has replaced some, or has said something of a stage */

/* Under the sender's lock. */
void sender_flush(struct sender *sender);
void sender_flush_and_unlock(struct sender *sender);
void sender_start(struct sender *sender, const struct region *peer_control);
void sender_stop(struct sender *sender);
void sender_fail(struct sender *sender, int error);
bool sender_has_room(const struct sender *sender);
bool sender_is_in_flight(const struct sender *sender, uint32_t request);
void sender_write(struct sender *sender, struct ibv_sge from, uint64_t to, uint32_t key, uint32_t notice,
                  unsigned flags);

static inline uint32_t sender_notice_with_credit(struct sender *sender, size_t length)
{
    uint64_t credit_sent = RELAXED(sender->credit_sent);
    size_t credit = least(ACQUIRE(verbs_of_sender(sender)->receiver.inbox.taken) - credit_sent, MAX_PIGGYBACK_CREDIT);
    RELEASE(sender->credit_sent, credit_sent + credit);
    return notice_of_payload(length, credit);
}

#endif
