/* Feeds the decoders of CM messages and notices, and checks what their users rely on. */
#include <assert.h>
#include <string.h>

#include "sdp_core/cm/pairing.h"
#include "sdp_core/verbs/notice.h"

enum { RING = 1 << MIN_RING_BITS };

static void try_message(const uint8_t *bytes, size_t size)
{
    struct cm_message message;
    if (cm_message_decode(&message, bytes, size))
        return;
    assert(strlen(message.host) < sizeof message.host && !strchr(message.host, '\n'));
    if (message.kind == CM_REFUSAL)
        assert(reason_of_refusal(message.refusal) != REASON_NONE);
    if (message.kind == CM_REQUEST || message.kind == CM_REPLY)
        assert(1UL << message.ring_bits >= RING && message.ports[message.chosen].fabric < FABRIC_COUNT);
    struct pairing pairing;
    unsigned half = message.port_count / 2U, users[1 << MAX_LMC] = {0};
    if (!pairing_choose(message.ports, half, message.ports + half, message.port_count - half, &(struct failed_rails){0},
                        &pairing))
        return;
    const struct port_info *theirs = &message.ports[pairing.theirs], *ours = &message.ports[half + pairing.ours];
    assert(pairing.theirs < half && half + pairing.ours < message.port_count && !pairing_obstacle(theirs, ours));
    assert(!pairing_lid_offset(theirs->lmc, ours->lmc, users));
}

/* After the mailbox, each step is a notice and a byte that says what our reader does next. */
static void try_notices(const uint8_t *bytes, size_t size)
{
    static char stage[STAGE_SIZE], ring[RING];
    struct mailbox mailbox;
    struct inbox inbox = {0};
    uint32_t notice;
    uint64_t targets_end = 0;
    if (size < sizeof mailbox)
        return;
    memcpy(&mailbox, bytes, sizeof mailbox);
    for (size_t at = sizeof mailbox; at + sizeof notice < size && !inbox.corrupt; at += sizeof notice + 1) {
        memcpy(&notice, bytes + at, sizeof notice);
        uint64_t credited = inbox.credited;
        unsigned controls = inbox.controls;
        inbox_accept(&inbox, &mailbox, stage, &(struct ring){ring, RING}, notice);
        assert(inbox.received - most(inbox.taken, inbox.landed_at) <= RING && inbox.credited >= credited &&
               (inbox.controls & controls) == controls);
        assert(inbox.landed_at + inbox.target_room <= targets_end && inbox.target_room <= inbox.offered);
        assert(inbox.verdict < REFUSAL_COUNT && (!inbox.received || inbox.controls & CONTROL_START));
        uint8_t action = bytes[at + sizeof notice];
        if (action & 1)
            inbox.taken = inbox.received;
        if (action & 2 && inbox_answer(&inbox, inbox.offers, (uint32_t)action << 10))
            targets_end = inbox.received + inbox.target_room;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    try_message(bytes, size);
    try_notices(bytes, size);
    return 0;
}
