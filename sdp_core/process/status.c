#include "sdp_core/process/status.h"

#include <stdio.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <sys/un.h>

#include "common/input/environment.h"
#include "sdp_core/base/off_switch.h"
#include "sdp_core/base/own_fd.h"
#include "sdp_core/base/peer_socket.h"
#include "sdp_core/base/pool.h"
#include "sdp_core/base/text_file.h"
#include "sdp_core/connection/orders.h"
#include "sdp_core/connection/return.h"
#include "sdp_core/connection/stats.h"

#define ASKER_TIME (2 * SECOND)
enum { ASKERS = 8, BACKLOG = 64, OVERFLOW_USER = 65534 };

struct asker {
    struct watch link; /* the place is free while it has no events */
    struct timer deadline;
    struct status_head *answer;
    size_t size, sent;
};

static void admit(struct watch *watch, uint32_t events);
static void listen_again(struct timer *timer);

static struct watch listener = {.fd = -1, .ready = admit};
static struct timer pause_over = {.due = listen_again};
static struct asker askers[ASKERS];
/* Holds a number for an asker, in case the program takes all the others. */
static int spare = -1;

static void keep_spare(void)
{
    if (spare < 0 && listener.fd >= 0)
        own_fd_adopt(&spare, SYS(eventfd2, 0, EFD_CLOEXEC | EFD_NONBLOCK));
}

static void listen_again(struct timer *timer)
{
    (void)timer;
    if (listener.fd >= 0)
        watch_set(&listener, EPOLLIN);
}

static void forget(struct asker *asker)
{
    if (asker->answer)
        pages_give(asker->answer, asker->size);
    *asker = (struct asker){.link.fd = -1};
}

static void dismiss(struct asker *asker)
{
    peer_socket_close_link(&asker->link);
    timer_set(&asker->deadline, NEVER);
    forget(asker);
    listen_again(NULL);
    if (spare < 0 && service_may_open(true))
        keep_spare();
}

static void time_is_up(struct timer *timer)
{
    dismiss(CONTAINER_OF(timer, struct asker, deadline));
}

static void obey(struct connection *c, bool is_off)
{
    enum reason reason = orders_obstacle(c, is_off);
    if (reason && (reason != REASON_OFF || !connection_is_on_tcp(c))) {
        return_in_background(c, reason, !reason_may_pass(reason));
    } else if (reason) {
        connection_stays(c, reason);
    } else if (c->reason == REASON_OFF) {
        c->reason = REASON_NOT_BUSY;
        c->policy.attempts = 0;
        c->policy.not_before = 0;
    }
}

static void obey_orders(void)
{
    bool is_off = process_is_off();
    list_for_each (c, LIST_FIRST(&connections), link.le_next)
        if (c->stream.connected && !c->tcp_only && !c->closing && c->mode != MODE_FOREIGN)
            obey(c, is_off);
}

/* A forked connection is its user's to report. */
static bool is_shown(const struct connection *c)
{
    const struct holders *h = &c->stream.holders;
    bool is_anothers = h->record && h->record->word & HOLDERS_OWNED && !holders_name_us(h, h->record->word) &&
                       h->unclaimed == BOTH_WAYS;
    return c->stream.connected && c->mode != MODE_FOREIGN && !is_anothers && c->stream.fd >= 0;
}

static bool compose(struct asker *asker)
{
    uint32_t count = 0;
    list_for_each (c, LIST_FIRST(&connections), link.le_next)
        count += is_shown(c);
    asker->size = sizeof(struct status_head) + count * sizeof(struct status_connection);
    struct status_head *head = asker->answer = pages_take(asker->size);
    if (!head)
        return false;
    *head = (struct status_head){
        .version = STATUS_VERSION, .connection_count = count, .is_off = process_is_off(), .size = sizeof *head};
    snprintf(head->program, sizeof head->program, "%s", environment_program());
    stats_of_process(head);
    struct status_connection *record = (void *)(head + 1);
    list_for_each (c, LIST_FIRST(&connections), link.le_next)
        if (is_shown(c) && count--)
            stats_of_connection(c, record++);
    return true;
}

/* A negative errno, or 0 once there is an answer. */
static long take_request(struct asker *asker)
{
    struct status_request request = {0};
    long count = peer_socket_receive(asker->link.fd, &request, sizeof request);
    if (count != sizeof request)
        return count < 0 ? count : -EPROTO;
    obey_orders();
    return compose(asker) && watch_set(&asker->link, EPOLLOUT) ? 0 : -ENOMEM;
}

static void serve(struct watch *watch, uint32_t events)
{
    (void)events;
    struct asker *asker = CONTAINER_OF(watch, struct asker, link);
    long result = asker->answer ? 0 : take_request(asker);
    if (!result)
        result = SYS(sendto, watch->fd, (char *)asker->answer + asker->sent, asker->size - asker->sent,
                     MSG_DONTWAIT | MSG_NOSIGNAL);
    if (result != -EAGAIN && (result < 0 || (asker->sent += (size_t)result) == asker->size))
        dismiss(asker);
}

/* In a user namespace, every user without a mapping looks like "nobody". */
static bool is_ambiguous(uid_t user)
{
    char map[64];
    return user == text_file_number("/proc/sys/kernel/overflowuid", OVERFLOW_USER) &&
           (text_file_read("/proc/self/uid_map", map, sizeof map) < 0 || !strstr(map, " 4294967295\n"));
}

static bool is_owner_or_root(long link)
{
    struct ucred peer = {0};
    uid_t real = 0, effective = 0, saved = 0;
    if (SYS(getsockopt, link, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}))
        return false;
    SYS(getresuid, &real, &effective, &saved);
    return !peer.uid || (peer.uid == real && peer.uid == effective && peer.uid == saved && !is_ambiguous(peer.uid));
}

static long accept_asker(void)
{
    long link = SYS(accept4, listener.fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (link != -EMFILE || spare < 0)
        return link;
    own_fd_close(&spare);
    return SYS(accept4, listener.fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
}

static void admit(struct watch *watch, uint32_t events)
{
    (void)events;
    if (orders_have_changed()) /* whoever this is: strangers who fill the backlog must not keep an order out */
        obey_orders();
    service_may_open(true);
    struct asker *asker = askers;
    while (asker < askers + ASKERS && asker->link.events)
        asker++;
    long link = asker < askers + ASKERS && peer_socket_takes_links() ? accept_asker() : -EMFILE;
    if (link == -EAGAIN)
        return;
    if (link < 0) { /* the backlog keeps them meanwhile */
        watch_set(watch, 0);
        timer_set(&pause_over, clock_now() + ASKER_TIME);
    } else if (!is_owner_or_root(link)) {
        peer_socket_close((int)link);
        keep_spare();
    } else {
        *asker = (struct asker){.link.ready = serve, .deadline.due = time_is_up};
        timer_set(&asker->deadline, clock_now() + ASKER_TIME);
        if (!peer_socket_adopt(&asker->link, link))
            dismiss(asker);
    }
}

void status_open(void)
{
    if (listener.fd >= 0)
        return;
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    unsigned long nonce = clock_now();
    SYS(getrandom, &nonce, sizeof nonce, GRND_NONBLOCK);
    int length =
        snprintf(name.sun_path + 1, sizeof name.sun_path - 1, STATUS_NAME_PREFIX "%ld/%lx", SYS(getpid), nonce);
    if (!own_fd_adopt(&listener.fd, SYS(socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK)) ||
        SYS(bind, listener.fd, &name, offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length) ||
        SYS(listen, listener.fd, BACKLOG) || !watch_set(&listener, EPOLLIN))
        watch_close(&listener);
    keep_spare();
}

void status_retire(void)
{
    peer_socket_close_listener(&listener);
    own_fd_close(&spare);
    timer_set(&pause_over, NEVER);
    for (struct asker *asker = askers; asker < askers + ASKERS; asker++)
        if (asker->link.events)
            dismiss(asker);
}

void status_forked(void)
{
    listener = (struct watch){.fd = -1, .ready = admit};
    spare = -1;
    for (struct asker *asker = askers; asker < askers + ASKERS; asker++)
        forget(asker);
    stats_forked();
}
