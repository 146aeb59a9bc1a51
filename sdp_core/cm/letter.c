#include "sdp_core/cm/letter.h"

#include <infiniband/verbs.h>
#include <string.h>

#include "sdp_core/base/sys.h"

static void make_printable(char *text, size_t size)
{
    text[size - 1] = '\0';
    for (; *text; text++)
        if (*text <= ' ' || *text > '~')
            *text = '?';
}

bool card_check(struct card *card)
{
    make_printable(card->device, sizeof card->device);
    return card->fabric < FABRIC_COUNT && card->mtu <= IBV_MTU_4096 && card->lmc <= MAX_LMC;
}

static bool has_sound_terms(const struct letter *letter)
{
    return letter->ring_bits >= MIN_RING_BITS && letter->ring_bits <= MAX_RING_BITS && letter->mtu <= IBV_MTU_4096 &&
           letter->credential < CREDENTIAL_COUNT && letter->chosen < MAX_PORTS;
}

static bool is_sound(struct letter *letter)
{
    if (letter->port_count > MAX_PORTS || letter->qpn > QPN_MASK || letter->datagram > QPN_MASK ||
        !card_check(&letter->contact))
        return false;
    make_printable(letter->host, sizeof letter->host);
    for (unsigned i = 0; i < MAX_PORTS; i++)
        if (!card_check(&letter->ports[i]))
            return false;
    switch (letter->kind) {
    case LETTER_OFFER:
        return has_sound_terms(letter) && letter->lmc <= MAX_LMC;
    case LETTER_ANSWER:
        return has_sound_terms(letter) && letter->mtu && letter->lmc < 1 << MAX_LMC;
    case LETTER_REFUSAL:
        return letter->refusal != REFUSAL_NONE && letter->refusal < REFUSAL_COUNT;
    default:
        return letter->kind == LETTER_CONFIRM || letter->kind == LETTER_REDIRECT;
    }
}

enum reason letter_decode(struct letter *letter, const void *bytes, size_t size)
{
    memset(letter, 0, sizeof *letter);
    if (size < offsetof(struct letter, managers))
        return REASON_NO_PEER;
    memcpy(letter, bytes, least(size, sizeof *letter));
    if (letter->magic != WIRE_MAGIC)
        return REASON_NO_PEER;
    if (letter->version != WIRE_VERSION)
        return REASON_VERSION;
    return size >= offsetof(struct letter, memory) && is_sound(letter) ? REASON_NONE : REASON_NO_PEER;
}

struct letter letter_reply(const struct letter *letter, enum letter_kind kind)
{
    struct letter reply = {.magic = WIRE_MAGIC,
                           .version = WIRE_VERSION,
                           .kind = (uint8_t)kind,
                           .client_port = letter->client_port,
                           .server_port = letter->server_port};
    memcpy(reply.dial_nonce, letter->dial_nonce, NONCE_SIZE);
    return reply;
}

enum reason reason_of_refusal(enum refusal refusal)
{
    static const enum reason reasons[REFUSAL_COUNT] = {
        [REFUSAL_NOT_HERE] = REASON_NO_PEER,      [REFUSAL_VERSION] = REASON_VERSION,
        [REFUSAL_NO_MANAGER] = REASON_NO_MANAGER, [REFUSAL_PORTS_DIFFER] = REASON_PORTS_DIFFER,
        [REFUSAL_RESOURCES] = REASON_RESOURCES,   [REFUSAL_NO_KEY] = REASON_NO_KEY,
        [REFUSAL_WRONG_KEY] = REASON_WRONG_KEY,   [REFUSAL_TRUST_DIFFERS] = REASON_TRUST_DIFFERS,
    };
    return reasons[refusal];
}
