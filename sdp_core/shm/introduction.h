/* Proves that a link which was made in shm_folder leads to the TCP peer. It comes before the hellos.
 *
 * 1. Each end sends a card, with a nonce and a UDP port.
 * 2. The TCP client sends its nonce to that port at the server's address, and the server answers with its own. Equal
 *    addresses prove nothing, as another network may have them too; a datagram that takes the connection's route does.
 * 3. The dialler, and then the listener, proves the key by an HMAC over both cards, the addresses and the listener's
 * file. Nobody can relay that, as a relay listens on another file.
 *
 * On the service thread. */
#ifndef SDP_SHM_INTRODUCTION_H
#define SDP_SHM_INTRODUCTION_H

#include "sdp_core/base/service.h"
#include "sdp_core/shm/folder.h"
#include "sdp_core/shm/proof.h"

enum card_credential { CARD_NO_KEY, CARD_KEY, CARD_TRUSTS_HOST };

/* Every version begins with this, and with the probe. */
struct card {
    char magic[8];
    uint16_t version, credential;
    in_port_t port;
    uint16_t unused;
    uint32_t process; /* random, and the same on all its cards */
    uint8_t nonce[20];
};

_Static_assert(sizeof(struct card) == 40, "fixed for every version");

struct introduction {
    /* The caller's part. */
    const struct rendezvous *rendezvous;
    struct watch *link; /* its `ready` must call introduction_hear_link */
    struct file_id file;
    bool is_dialler;
    /* With REASON_NO_PEER or REASON_NO_PROBE the other end is not known to be the TCP peer. */
    void (*ended)(struct introduction *, enum reason failure);

    enum { STAGE_NONE, STAGE_CARD, STAGE_PROBE, STAGE_PROOF } stage;
    struct card ours, theirs;
    struct watch probe;
    struct timer deadline;
};

/* It opens a descriptor. Unless it gives a reason, `ended` follows, or introduction_cancel. */
enum reason introduction_begin(struct introduction *introduction);
void introduction_hear_link(struct introduction *introduction);
void introduction_cancel(struct introduction *introduction); /* in any stage */

/* After it has ended well: adds what has been proved. */
void introduction_describe(const struct introduction *introduction, struct link_ends *ends);

void introduction_forked(void);

#endif
