/* Which peers are trusted: those that prove the key, or with trust = "hosts" any at the TCP peer's address. */
#include "common/log/log.h"
#include "sdp_core/base/keyring.h"
#include "sdp_core/verbs/handshake.h"
#include "sdp_core/verbs/transcript.h"

/* A change of privileges may have come in mid-handshake. */
static bool has_keys(void)
{
    return keyring.count || keyring_load();
}

enum credential trust_credential(enum trust trust)
{
    if (trust == TRUST_HOSTS)
        return CREDENTIAL_HOST;
    return keyring_load() ? CREDENTIAL_KEY : CREDENTIAL_MISSING;
}

enum refusal trust_compare(enum credential ours, enum credential theirs)
{
    if ((ours == CREDENTIAL_HOST) != (theirs == CREDENTIAL_HOST))
        return REFUSAL_TRUST_DIFFERS;
    return ours == CREDENTIAL_MISSING || theirs == CREDENTIAL_MISSING ? REFUSAL_NO_KEY : REFUSAL_NONE;
}

void trust_prove(const struct handshake *self, struct hello *hello)
{
    struct transcript transcript =
        transcript_of(&self->rendezvous, &self->terms, self->rendezvous.role, &hello->memory);
    if (self->credential == CREDENTIAL_KEY && has_keys())
        transcript_prove(&keyring, &transcript, hello->proof);
}

bool trust_verify(const struct handshake *self, const struct hello *hello)
{
    struct transcript transcript =
        transcript_of(&self->rendezvous, &self->terms, !self->rendezvous.role, &hello->memory);
    return self->credential == CREDENTIAL_HOST ||
           (has_keys() && transcript_is_proven(&keyring, &transcript, hello->proof));
}

void trust_log_remedy(const struct handshake *self, enum reason reason)
{
    static bool logged;
    if (logged || (reason != REASON_NO_KEY && reason != REASON_WRONG_KEY && reason != REASON_TRUST_DIFFERS))
        return;
    logged = true;
    struct address_text peer = address_text(&self->rendezvous.peer);
    const char *code = reason_code(reason);
    if (self->credential == CREDENTIAL_MISSING)
        log_line(LOG_AT_ERROR, "no RDMA with %s (%s): %s", peer.text, code, keyring.remedy);
    else if (reason == REASON_TRUST_DIFFERS)
        log_line(LOG_AT_ERROR, "no RDMA with %s (%s): trust is \"%s\" only here; set it alike at both ends", peer.text,
                 code, trust_names[self->rendezvous.trust]);
    else if (reason == REASON_NO_KEY)
        log_line(LOG_AT_ERROR, "no RDMA with %s (%s): it has no usable key; " NO_KEY_REMEDY, peer.text, code);
    else
        log_line(LOG_AT_ERROR, "no RDMA with %s (%s): it has another key; give both hosts the same key, as in %s",
                 peer.text, code, keyring.path);
}
