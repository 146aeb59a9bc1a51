#include "sdp_core/shm/link.h"

#include <sys/epoll.h>
#include <sys/ioctl.h>

#include "sdp_core/shm/claim.h"
#include "sdp_core/shm/doorbells.h"
#include "sdp_core/shm/rendezvous.h"

#define SHORTAGE_TIME (50 * MILLISECOND)
/* A thread of the program's may be waiting for the batch to end. The socket holds about twice MOST_WAITING. */
enum { BATCH = 4, MOST_WAITING = 128 };

/* The descriptors stay until the last channel has closed, since any thread may be ringing them. */
static void lose(struct peer *peer)
{
    peer->hung_up = true;
    watch_set(&peer->link, 0);
    timer_set(&peer->resume, NEVER);
    SYS(shutdown, peer->link.fd, SHUT_RDWR);
    list_for_each (shm, LIST_FIRST(&peer->channels), of_peer.le_next) {
        if (shm->is_open) {
            channel_peer_changed(&shm->channel);
            path_events.wake(&shm->channel);
        } else {
            claim_release(shm);
            rendezvous_retry_soon(shm);
        }
    }
    peer_expire_later(peer);
}

/* A message that waits for the program holds up those behind it, and a full socket could not be rung. */
static bool may_open(struct peer *peer)
{
    int unread = 0;
    if (service_may_open(claim_any_is_urgent()))
        return true;
    SYS(ioctl, peer->link.fd, FIONREAD, &unread);
    if (unread > MOST_WAITING * MESSAGE_SIZE)
        return service_may_open(true);
    timer_postpone(&peer->resume);
    return false;
}

static long obey(struct peer *peer, const struct message *message, struct passed *passed)
{
    if (message->id >= SHM_IDS)
        return -EPROTO;
    switch (message->type) {
    case MESSAGE_RING:
        return 0;
    case MESSAGE_DOORBELL: /* the peer counts on its first, and uses no other until we say that we hold it */
        return doorbells_accept(peer, message->id, &passed->doorbell) || peer->their_doorbell_count > 1 ? 0 : -EPROTO;
    case MESSAGE_CLAIM:
    case MESSAGE_ACCEPT:
    case MESSAGE_DECLINE:
        claim_receive(peer, message, passed);
        return 0;
    default:
        return -EPROTO;
    }
}

/* 0 or a negative errno; -EAGAIN if there is nothing to do for now. */
static long read_message(struct peer *peer)
{
    struct message message;
    struct passed passed;
    bool descriptors_wait;
    long result = message_peek(peer->link.fd, &message, &descriptors_wait);
    if (result)
        return result;
    if (message.type == MESSAGE_RING && !descriptors_wait) {
        message_skip(peer->link.fd);
        return 0;
    }
    if (!may_open(peer))
        return -EAGAIN;
    if (!(result = message_receive(peer->link.fd, &message, &passed)))
        result = obey(peer, &message, &passed);
    passed_close(&passed);
    return result;
}

static void serve(struct peer *peer)
{
    if (!peer->board || !peer->link.events)
        return;
    long result = peer->hung_up ? -EPIPE : 0;
    for (int count = 0; count < BATCH && !result; count++)
        result = read_message(peer);
    doorbells_answer_for_service(peer);
    if (!result) {
        work_schedule(&peer->work);
    } else if (result == -EMFILE || result == -ENOBUFS) {
        timer_set(&peer->resume, clock_now() + SHORTAGE_TIME);
    } else if (result != -EAGAIN) {
        lose(peer);
    } else if (peer->wants_doorbell && !peer->lacks_room_for_doorbell && may_open(peer)) {
        peer->lacks_room_for_doorbell = !doorbells_add(peer);
        peer->wants_doorbell = peer->lacks_room_for_doorbell;
    }
}

static void link_changed(struct watch *watch, uint32_t events)
{
    struct peer *peer = CONTAINER_OF(watch, struct peer, link);
    /* The events may be those of the number's last user. */
    if (events & ~(uint32_t)EPOLLIN && sys_poll_now(watch->fd, POLLRDHUP))
        peer->hung_up = true;
    serve(peer);
}

static void work_due(struct work_item *work)
{
    serve(CONTAINER_OF(work, struct peer, work));
}

static void resume_due(struct timer *timer)
{
    serve(CONTAINER_OF(timer, struct peer, resume));
}

bool link_begin(struct peer *peer)
{
    peer->link.ready = link_changed;
    peer->work.run = work_due;
    peer->resume.due = resume_due;
    /* Edge-triggered, so that a ring is heard behind a message that has to wait. */
    if (watch_set(&peer->link, EPOLLIN | EPOLLRDHUP | EPOLLET) && doorbells_add(peer))
        return true;
    lose(peer);
    return false;
}
