#include "sdp_core/cm/message.h"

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

bool port_info_check(struct port_info *info)
{
    make_printable(info->device, sizeof info->device);
    return info->fabric < FABRIC_COUNT && info->mtu <= IBV_MTU_4096 && info->lmc <= MAX_LMC;
}

static bool has_sound_terms(const struct cm_message *message)
{
    return message->ring_bits >= MIN_RING_BITS && message->ring_bits <= MAX_RING_BITS && message->mtu <= IBV_MTU_4096 &&
           message->credential < CREDENTIAL_COUNT && message->chosen < MAX_PORTS;
}

static bool is_sound(struct cm_message *message)
{
    if (message->port_count > MAX_PORTS || message->qpn > QPN_MASK || message->datagram > QPN_MASK ||
        !port_info_check(&message->ud))
        return false;
    make_printable(message->host, sizeof message->host);
    for (unsigned i = 0; i < MAX_PORTS; i++)
        if (!port_info_check(&message->ports[i]))
            return false;
    switch (message->kind) {
    case CM_REQUEST:
        return has_sound_terms(message) && message->lmc <= MAX_LMC;
    case CM_REPLY:
        return has_sound_terms(message) && message->mtu && message->lmc < 1 << MAX_LMC;
    case CM_REFUSAL:
        return message->refusal != REFUSAL_NONE && message->refusal < REFUSAL_COUNT;
    default:
        return message->kind == CM_CONFIRM || message->kind == CM_REDIRECT;
    }
}

enum reason cm_message_decode(struct cm_message *message, const void *bytes, size_t size)
{
    memset(message, 0, sizeof *message);
    if (size < offsetof(struct cm_message, managers))
        return REASON_NO_PEER;
    memcpy(message, bytes, least(size, sizeof *message));
    if (message->magic != WIRE_MAGIC)
        return REASON_NO_PEER;
    if (message->version != WIRE_VERSION)
        return REASON_VERSION;
    return size >= offsetof(struct cm_message, memory) && is_sound(message) ? REASON_NONE : REASON_NO_PEER;
}

struct cm_message cm_message_in_reply(const struct cm_message *message, enum cm_message_kind kind)
{
    struct cm_message reply = {.magic = WIRE_MAGIC,
                               .version = WIRE_VERSION,
                               .kind = (uint8_t)kind,
                               .client_port = message->client_port,
                               .server_port = message->server_port};
    memcpy(reply.request_nonce, message->request_nonce, NONCE_SIZE);
    return reply;
}

enum reason reason_of_refusal(enum refusal refusal)
{
    static const enum reason reasons[REFUSAL_COUNT] = {
        [REFUSAL_NOT_HERE] = REASON_NO_PEER,      [REFUSAL_VERSION] = REASON_VERSION,
        [REFUSAL_NO_MANAGER] = REASON_NO_MANAGER, [REFUSAL_PORTS_DIFFER] = REASON_PORTS_DIFFER,
        [REFUSAL_RESOURCES] = REASON_RESOURCES,   [REFUSAL_NO_KEY] = REASON_NO_KEY,
        [REFUSAL_WRONG_KEY] = REASON_WRONG_KEY,   [REFUSAL_TRUST_DIFFERS] = REASON_TRUST_DIFFERS,
        [REFUSAL_DECLINED] = REASON_DECLINED,
    };
    return reasons[refusal];
}
