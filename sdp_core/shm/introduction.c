#include "sdp_core/shm/introduction.h"

#include <stdio.h>
#include <sys/epoll.h>
#include <sys/random.h>

#include "common/log/log.h"
#include "sdp_core/base/clock.h"
#include "sdp_core/base/keyring.h"
#include "sdp_core/base/own_fd.h"
#include "sdp_core/base/peer_socket.h"
#include "sdp_core/shm/layout.h"

#define MAGIC "sdpcard"
/* The probe stays within the host, but its answer needs the other end's thread to run. */
#define PROBE_TIME (300 * MILLISECOND)
enum { MOST_DATAGRAMS = 16 };

struct transcript {
    char magic[8];
    uint64_t prover; /* enum role, so that a proof cannot be sent back */
    struct file_id file;
    struct card cards[2];
    char addresses[2][56];
};

static uint32_t process_number;

void introduction_forked(void)
{
    process_number = 0;
}

void introduction_cancel(struct introduction *self)
{
    if (self->stage == STAGE_NONE)
        return;
    self->stage = STAGE_NONE;
    watch_close(&self->probe);
    timer_set(&self->deadline, NEVER);
}

static void end(struct introduction *self, enum reason failure)
{
    introduction_cancel(self);
    self->ended(self, failure);
}

static bool send_all(int fd, const void *bytes, size_t size)
{
    return SYS(sendto, fd, bytes, size, MSG_DONTWAIT | MSG_NOSIGNAL) == (long)size;
}

/* False if it has not come yet, or never will: then the introduction has ended. */
static bool receive_all(struct introduction *self, void *bytes, size_t size)
{
    long count = peer_socket_receive(self->link->fd, bytes, size);
    if (count != (long)size && count != -EAGAIN)
        end(self, REASON_NO_PEER);
    return count == (long)size;
}

static struct transcript transcript_of(const struct introduction *self, enum role prover)
{
    const struct rendezvous *r = self->rendezvous;
    struct transcript transcript = {MAGIC, prover, .file = self->file};
    transcript.cards[r->role] = self->ours;
    transcript.cards[!r->role] = self->theirs;
    snprintf(transcript.addresses[r->role], sizeof *transcript.addresses, "%s", address_text(&r->local).text);
    snprintf(transcript.addresses[!r->role], sizeof *transcript.addresses, "%s", address_text(&r->peer).text);
    return transcript;
}

static bool send_proof(const struct introduction *self)
{
    uint8_t proof[HMAC_SIZE] = {0};
    struct transcript transcript = transcript_of(self, self->rendezvous->role);
    if (self->ours.credential == CARD_KEY && !keyring.count) /* our privileges have changed */
        return false;
    if (self->ours.credential == CARD_KEY)
        hmac_prove(&keyring, &transcript, sizeof transcript, proof);
    return send_all(self->link->fd, proof, sizeof proof);
}

static void hear_proof(struct introduction *self)
{
    uint8_t proof[HMAC_SIZE];
    if (!receive_all(self, proof, sizeof proof))
        return;
    struct transcript transcript = transcript_of(self, !self->rendezvous->role);
    bool needs_key = self->ours.credential == CARD_KEY;
    /* The listener answers a wrong proof too, so that both ends can name the cause. */
    if ((needs_key && !keyring.count) || (!self->is_dialler && !send_proof(self)))
        end(self, REASON_NO_PEER);
    else if (needs_key && !hmac_is_proven(&keyring, &transcript, sizeof transcript, proof))
        end(self, REASON_WRONG_KEY);
    else
        end(self, REASON_NONE);
}

static enum reason compare_cards(const struct introduction *self)
{
    static bool is_logged;
    if (self->theirs.version != self->ours.version)
        return REASON_VERSION;
    if ((self->ours.credential == CARD_TRUSTS_HOST) != (self->theirs.credential == CARD_TRUSTS_HOST))
        return REASON_TRUST_DIFFERS;
    if (self->ours.credential == CARD_NO_KEY && !is_logged) {
        is_logged = true;
        log_line(LOG_AT_ERROR, "no shm with %s (no-key): %s", address_text(&self->rendezvous->peer).text,
                 keyring.remedy);
    }
    return self->ours.credential == CARD_NO_KEY || self->theirs.credential == CARD_NO_KEY ? REASON_NO_KEY : REASON_NONE;
}

/* 0 if the other end's nonce has come from the TCP peer's address; else a negative errno. */
static long receive_probe(const struct introduction *self)
{
    for (int count = 0; count < MOST_DATAGRAMS; count++) {
        uint8_t nonce[sizeof self->theirs.nonce] = {0};
        union address sender = {0};
        long size =
            SYS(recvfrom, self->probe.fd, nonce, sizeof nonce, MSG_DONTWAIT, &sender, &(socklen_t){sizeof sender});
        if (size < 0)
            return size;
        if (address_same_host(&sender, &self->rendezvous->peer) && !memcmp(nonce, self->theirs.nonce, sizeof nonce))
            return 0;
    }
    return -EPROTO;
}

static bool send_probe(const struct introduction *self)
{
    return send_all(self->probe.fd, self->ours.nonce, sizeof self->ours.nonce);
}

static void hear_probe(struct introduction *self, bool is_last_chance)
{
    long result = receive_probe(self);
    if (result == -EAGAIN && !is_last_chance)
        return;
    if (result || (self->rendezvous->role == ROLE_SERVER && !send_probe(self))) {
        end(self, REASON_NO_PROBE);
        return;
    }
    watch_close(&self->probe);
    timer_set(&self->deadline, NEVER);
    self->stage = STAGE_PROOF;
    enum reason failure = compare_cards(self);
    if (failure || !watch_set(self->link, EPOLLIN) || (self->is_dialler && !send_proof(self)))
        end(self, failure ?: REASON_NO_PEER);
}

static void probe_came(struct watch *watch, uint32_t events)
{
    (void)events;
    hear_probe(CONTAINER_OF(watch, struct introduction, probe), false);
}

static void time_is_up(struct timer *timer)
{
    hear_probe(CONTAINER_OF(timer, struct introduction, deadline), true);
}

static void hear_card(struct introduction *self)
{
    if (!receive_all(self, &self->theirs, sizeof self->theirs))
        return;
    if (memcmp(self->theirs.magic, MAGIC, sizeof self->theirs.magic) != 0) {
        end(self, REASON_NO_PEER);
        return;
    }
    union address target = self->rendezvous->peer;
    target.v4.sin_port = self->theirs.port;
    self->stage = STAGE_PROBE;
    timer_set(&self->deadline, clock_now() + PROBE_TIME);
    /* A proof may come meanwhile, and must wait. */
    if (!watch_set(self->link, EPOLLRDHUP) || !watch_set(&self->probe, EPOLLIN))
        end(self, REASON_RESOURCES);
    else if (SYS(connect, self->probe.fd, &target, address_size(&target)) ||
             (self->rendezvous->role == ROLE_CLIENT && !send_probe(self)))
        end(self, REASON_NO_PROBE);
}

void introduction_hear_link(struct introduction *self)
{
    if (self->stage == STAGE_CARD)
        hear_card(self);
    else if (self->stage == STAGE_PROBE)
        hear_probe(self, sys_poll_now(self->link->fd, POLLRDHUP));
    else
        hear_proof(self);
}

static enum reason open_probe(struct introduction *self)
{
    union address address = self->rendezvous->local;
    address.v4.sin_port = 0;
    long fd = SYS(socket, address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return reason_of_error(fd);
    if (!own_fd_take(&self->probe.fd, (int)fd)) {
        SYS(close, fd);
        return REASON_RESOURCES;
    }
    /* A transparent proxy's socket has an address that is not ours. */
    if (SYS(bind, self->probe.fd, &address, address_size(&address)) || !address_of_socket(&address, self->probe.fd))
        return REASON_NO_PROBE;
    self->ours.port = address.v4.sin_port;
    return REASON_NONE;
}

static bool draw(void *bytes, size_t size)
{
    return SYS(getrandom, bytes, size, GRND_NONBLOCK) == (long)size;
}

enum reason introduction_begin(struct introduction *self)
{
    if (!process_number && !draw(&process_number, sizeof process_number))
        return REASON_RESOURCES;
    self->ours = (struct card){MAGIC, SHM_VERSION, CARD_TRUSTS_HOST, .process = process_number};
    if (self->rendezvous->trust == TRUST_KEY)
        self->ours.credential = keyring_load() ? CARD_KEY : CARD_NO_KEY;
    self->stage = STAGE_CARD;
    self->probe = (struct watch){.fd = -1, .ready = probe_came};
    self->deadline.due = time_is_up;
    enum reason failure = draw(self->ours.nonce, sizeof self->ours.nonce) ? open_probe(self) : REASON_RESOURCES;
    if (!failure && !send_all(self->link->fd, &self->ours, sizeof self->ours))
        failure = REASON_NO_PEER;
    if (failure)
        introduction_cancel(self);
    return failure;
}

void introduction_describe(const struct introduction *self, struct link_ends *ends)
{
    ends->peer_process = -1 - (pid_t)(self->theirs.process >> 1);
    ends->is_elsewhere = true;
    ends->trust = self->rendezvous->trust;
    ends->key_generation = keyring_generation;
    ends->local = self->rendezvous->local;
    ends->peer = self->rendezvous->peer;
}
