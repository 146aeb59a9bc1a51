#include "sdp_core/verbs/notice.h"

void inbox_look_for_at(struct inbox *inbox, const struct mailbox *mailbox)
{
    uint64_t check = mailbox->freeze.check, at = mailbox->freeze.at;
    if (!(inbox->controls & CONTROL_AT) && check == ~at) {
        inbox->at = at;
        inbox->controls |= CONTROL_AT;
    }
}

static bool accept_control(struct inbox *inbox, const struct mailbox *mailbox, size_t ring_size, uint32_t message)
{
    if (message == CONTROL_AT) {
        inbox_look_for_at(inbox, mailbox);
        return inbox->controls & CONTROL_AT;
    }
    if (!message || message > CONTROL_DONE || message & (message - 1) || inbox->controls & message)
        return false;
    if (message == CONTROL_START) {
        inbox->start = mailbox->start;
        inbox->capacity = ring_size;
    }
    inbox->controls |= message;
    return true;
}

static bool accept_written(struct inbox *inbox, uint32_t count)
{
    if (!count || count > RELAXED(inbox->target_room))
        return false;
    RELEASE(inbox->received, RELAXED(inbox->received) + count);
    RELEASE(inbox->offered, RELAXED(inbox->offered) - count);
    RELEASE(inbox->landed_at, RELAXED(inbox->received));
    RELEASE(inbox->target_room, RELAXED(inbox->target_room) - count);
    return true;
}

bool inbox_answer(struct inbox *inbox, uint32_t serial, uint32_t size)
{
    bool ring_is_empty = inbox->received == most(inbox->taken, inbox->landed_at);
    if (serial != inbox->offers || !ring_is_empty || inbox->offered < inbox->target_room + most(size, 1))
        return false;
    inbox->target_room += size;
    inbox->targets++;
    if (!size)
        inbox->offered = 0;
    return true;
}

unsigned inbox_accept_control(struct inbox *inbox, const struct mailbox *mailbox, size_t ring_size, uint32_t notice)
{
    uint32_t value = notice & MAX_VALUE;
    bool sound = true;
    unsigned wakes = FOR_CONTROL;
    switch ((notice & ~NOTICE_CONTROL) >> VALUE_BITS) {
    case NOTICE_HELLO:
        sound = !inbox->has_hello;
        inbox->has_hello = true;
        break;
    case NOTICE_VERDICT:
        sound = !inbox->has_verdict && value < REFUSAL_COUNT;
        inbox->has_verdict = true;
        inbox->verdict = sound ? (uint8_t)value : REFUSAL_WRONG_KEY;
        break;
    case NOTICE_MESSAGE:
        sound = accept_control(inbox, mailbox, ring_size, value);
        break;
    case NOTICE_CREDIT:
        RELEASE(inbox->credited, RELAXED(inbox->credited) + value);
        wakes = FOR_WRITER | FOR_ZCOPY;
        break;
    case NOTICE_OFFER:
        sound = inbox->capacity && !RELAXED(inbox->target_room);
        inbox->offers++;
        inbox->targets = 0;
        inbox->idle = false;
        if (sound)
            RELEASE(inbox->offered, value);
        wakes = FOR_READER;
        break;
    case NOTICE_TARGET:
    case NOTICE_DECLINE:
        RELEASE(inbox->answer, notice);
        wakes = FOR_ZCOPY;
        break;
    case NOTICE_WRITTEN:
        sound = accept_written(inbox, value);
        wakes = FOR_ZCOPY;
        break;
    case NOTICE_POSTED:
        RELEASE(inbox->replaced, RELAXED(inbox->replaced) + value);
        wakes = FOR_SENDER;
        break;
    case NOTICE_BYE:
        reuse_hear_bye(&inbox->reuse, value);
        break;
    case NOTICE_CLAIM:
        reuse_hear_claim(&inbox->reuse, value, &mailbox->claim);
        wakes = FOR_PATH;
        break;
    case NOTICE_ACCEPT:
        sound = reuse_hear_accept(&inbox->reuse, value);
        wakes = FOR_PATH;
        break;
    case NOTICE_IDLE:
        inbox->idle = true;
        inbox->idle_at = RELAXED(inbox->received);
        break;
    case NOTICE_STAGE_FULL:
        inbox->stage_is_full = true;
        wakes = FOR_SENDER;
        break;
    case NOTICE_STAGE_FREE:
        inbox->stage_is_free = true;
        wakes = FOR_SENDER;
        break;
    case NOTICE_RING_WANTED:
        inbox->ring_is_wanted = inbox->owes_ring = true;
        wakes = FOR_PATH;
        break;
    case NOTICE_RING:
        inbox->has_ring = true;
        wakes = FOR_PATH;
        break;
    case NOTICE_DIRECT:
        inbox->is_direct = inbox->ring_is_wanted = value;
        wakes = value ? 0 : FOR_PATH;
        break;
    default:
        sound = false;
    }
    inbox->corrupt |= !sound;
    return sound ? wakes : FOR_CONTROL;
}
