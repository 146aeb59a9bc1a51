/* The rendezvous point is an abstract Unix socket named after the connection: whoever is first listens there, and the
 * other dials. The dialler proves itself, and the listener answers with its own proof and a board. They are then peers,
 * and open the channel as they would any other. Between network namespaces the point is in shm_folder (folder.h), and
 * an introduction takes the place of the proofs (introduction.h). */
#include "sdp_core/shm/rendezvous.h"

#include <stdio.h>
#include <sys/epoll.h>
#include <sys/un.h>

#include "common/log/log.h"
#include "sdp_core/base/own_fd.h"
#include "sdp_core/base/peer_socket.h"
#include "sdp_core/shm/claim.h"
#include "sdp_core/shm/link.h"
#include "sdp_core/shm/memory.h"

/* A claim that has no answer by then may have gone to the wrong peer. */
#define CLAIM_TIME (100 * MILLISECOND)
/* After this a listener gives way to a newer attempt, which is likelier to be met. */
#define LISTENING_TIME (100 * MILLISECOND)
enum { MOST_LISTENERS = 4, BACKLOG = 8, TRIES_BEFORE_LISTENING = 2, TRIES_WITHOUT_ROOM = 4, MOST_PROBES = 4 };

static TAILQ_HEAD(, shm_channel) listeners = TAILQ_HEAD_INITIALIZER(listeners); /* oldest first */
static unsigned listener_count;

static void retry_after(struct shm_channel *shm, uint64_t span)
{
    timer_set(&shm->attempt.retry, clock_now() + span);
}

static void retry_later(struct shm_channel *shm)
{
    retry_after(shm, shm->peer ? CLAIM_TIME << least(shm->attempt.retries++, 3)
                               : MILLISECOND << least(2 * (size_t)shm->attempt.retries++, 10));
}

void rendezvous_retry_soon(struct shm_channel *shm)
{
    retry_after(shm, 0);
}

static void stop_listening(struct shm_channel *shm)
{
    if (shm->attempt.listener.fd < 0)
        return;
    if (shm->attempt.tcp_peer.is_elsewhere)
        folder_remove(&shm->attempt.entry);
    peer_socket_close_listener(&shm->attempt.listener);
    TAILQ_REMOVE(&listeners, shm, attempt.of_listeners);
    listener_count--;
}

static void close_link(struct attempt *attempt)
{
    introduction_cancel(&attempt->introduction);
    peer_socket_close_link(&attempt->link);
}

void rendezvous_end(struct shm_channel *shm)
{
    stop_listening(shm);
    close_link(&shm->attempt);
    timer_set(&shm->attempt.retry, NEVER);
}

/* A listener waits on for the real peer. A dialler has met a stranger, or a peer that has left. */
static void drop_link(struct shm_channel *shm, enum reason reason)
{
    struct attempt *attempt = &shm->attempt;
    if (reason == REASON_UNPROVEN && sys_poll_now(attempt->link.fd, 0) & POLLHUP) /* it left before we could check */
        reason = REASON_NO_PEER;
    if (reason == REASON_NO_PROBE && ++attempt->failed_probes < MOST_PROBES) /* the next may be the right one */
        reason = REASON_NO_PEER;
    close_link(attempt);
    if (reason != REASON_NO_PEER && (attempt->is_dialler || reason != REASON_UNPROVEN))
        path_events.failed(&shm->channel, reason);
    else if (attempt->listener.fd < 0)
        retry_later(shm);
}

/* Closes `board`, which may be -1. */
static enum reason greet(struct shm_channel *shm, size_t ring_size, long board)
{
    struct passed passed = {-1, (int)board, -1};
    struct hello hello = hello_make(ring_size);
    long result = proof_make(*shm->rendezvous->socket, &shm->attempt.ends, &passed.proof)
                      ?: message_send(shm->attempt.link.fd, &hello, passed);
    passed_close(&passed);
    if (result == -EPIPE)
        return REASON_NO_PEER;
    return result ? reason_of_error(result) : REASON_NONE;
}

static enum reason offer_board(struct shm_channel *shm, size_t ring_size, struct board **board)
{
    if (!peers_make_room(&shm->attempt.ends, 1 + (shm->attempt.listener.fd >= 0)))
        return REASON_DESCRIPTOR_LIMIT;
    long memory = shm_memory_create(sizeof **board);
    if (memory < 0)
        return reason_of_error(memory);
    if ((*board = shm_memory_map((int)memory, sizeof **board)))
        return greet(shm, ring_size, memory);
    SYS(close, memory);
    return REASON_RESOURCES;
}

static enum reason become_peers(struct shm_channel *shm, size_t ring_size, int offered, struct peer **peer)
{
    struct attempt *attempt = &shm->attempt;
    struct board *board = attempt->is_dialler ? shm_memory_map(offered, sizeof *board) : NULL;
    enum reason failure = attempt->is_dialler ? REASON_NONE : offer_board(shm, ring_size, &board);
    if (!failure && board) {
        watch_set(&attempt->link, 0);
        *peer = peer_create(&attempt->link.fd, &attempt->ends, board, attempt->is_dialler, ring_size);
    }
    if (*peer)
        return link_begin(*peer) ? REASON_NONE : REASON_NO_PEER;
    if (board)
        shm_memory_unmap(board, sizeof *board, false);
    return failure ? failure : REASON_RESOURCES;
}

static enum reason check_proof(struct attempt *attempt, int proof)
{
    if (!attempt->ends.is_elsewhere)
        proof_find_link_peer(&attempt->ends);
    return proof_check(&attempt->tcp_peer, &attempt->ends, proof);
}

/* With *peer, and no reason, once the process at the other end is one. */
static enum reason take_hello(struct shm_channel *shm, const struct hello *hello, const struct passed *passed,
                              struct peer **peer)
{
    struct attempt *attempt = &shm->attempt;
    size_t ring_size = conf_settings()->ring_size;
    enum reason failure = hello_check(hello);
    if (failure == REASON_VERSION && !attempt->is_dialler) {
        /* Answers, so that the other release can name the cause. Only the true peer ends our wait. */
        greet(shm, ring_size, -1);
        return check_proof(attempt, passed->proof) ? REASON_UNPROVEN : REASON_VERSION;
    }
    if (failure || (failure = check_proof(attempt, passed->proof)))
        return failure;
    return become_peers(shm, least(hello->ring_size, ring_size), passed->memory, peer);
}

/* It has dialled for several connections before the first had made us peers. */
static bool claim_from_known_caller(struct shm_channel *shm)
{
    struct peer *known = shm->attempt.is_dialler ? NULL : peer_find(&shm->attempt.ends);
    if (!known)
        return false;
    enum reason failure = claim_from(shm, known);
    drop_link(shm, failure ? failure : REASON_NO_PEER);
    return true;
}

static enum reason reason_of_receiving(long error)
{
    if (error == -EPIPE)
        return REASON_NO_PEER;
    return error == -EPROTO ? REASON_UNPROVEN : reason_of_error(error);
}

static void hello_came(struct watch *watch, uint32_t events)
{
    (void)events;
    struct shm_channel *shm = CONTAINER_OF(watch, struct shm_channel, attempt.link);
    struct hello hello;
    struct passed passed;
    struct peer *peer = NULL;
    if (!service_may_open(shm->rendezvous->is_urgent)) {
        watch_postpone(watch);
        return;
    }
    long result = message_receive(watch->fd, &hello, &passed);
    if (result == -EAGAIN || (!result && !hello_check(&hello) && claim_from_known_caller(shm))) {
        passed_close(&passed);
        return;
    }
    enum reason failure = result ? reason_of_receiving(result) : take_hello(shm, &hello, &passed, &peer);
    passed_close(&passed);
    if (failure) {
        drop_link(shm, failure);
        return;
    }
    claim_release(shm);
    stop_listening(shm);
    retry_after(shm, CLAIM_TIME);
    shm->attempt.declines = 0;
    claim_post_all(peer);
}

static bool adopt_link(struct attempt *attempt, long fd)
{
    attempt->link.ready = hello_came;
    if (peer_socket_adopt(&attempt->link, fd) && own_fd_charge(attempt->link.fd))
        return true;
    peer_socket_close_link(&attempt->link);
    return false;
}

/* REASON_NO_PEER asks for another try. */
static enum reason greet_or_claim(struct shm_channel *shm)
{
    struct peer *known = peer_find(&shm->attempt.ends);
    if (known)
        return claim_from(shm, known) ?: REASON_NO_PEER;
    return peers_make_room(&shm->attempt.ends, 1) ? greet(shm, conf_settings()->ring_size, -1)
                                                  : REASON_DESCRIPTOR_LIMIT;
}

static void introduced(struct introduction *introduction, enum reason failure)
{
    struct shm_channel *shm = CONTAINER_OF(introduction, struct shm_channel, attempt.introduction);
    shm->attempt.link.ready = hello_came;
    if (!failure)
        introduction_describe(introduction, &shm->attempt.ends);
    if (failure || (shm->attempt.is_dialler && (failure = greet_or_claim(shm))))
        drop_link(shm, failure);
}

static void introduction_goes_on(struct watch *watch, uint32_t events)
{
    (void)events;
    struct shm_channel *shm = CONTAINER_OF(watch, struct shm_channel, attempt.link);
    /* The last step may claim the connection. */
    if (shm->attempt.introduction.stage == STAGE_PROOF && !service_may_open(shm->rendezvous->is_urgent))
        watch_postpone(watch);
    else
        introduction_hear_link(&shm->attempt.introduction);
}

/* Takes `fd`, a link in the folder. */
static enum reason introduce(struct shm_channel *shm, long fd)
{
    struct attempt *attempt = &shm->attempt;
    close_link(attempt);
    attempt->ends = proof_identify((int)fd);
    if (!adopt_link(attempt, fd))
        return REASON_DESCRIPTOR_LIMIT;
    attempt->link.ready = introduction_goes_on;
    attempt->introduction = (struct introduction){shm->rendezvous, &attempt->link, attempt->entry.file,
                                                  attempt->is_dialler, .ended = introduced};
    return introduction_begin(&attempt->introduction);
}

/* The newest caller wins, so that a silent one blocks nobody; a peer that loses its place dials again. */
static void someone_dialled(struct watch *watch, uint32_t events)
{
    (void)events;
    struct shm_channel *shm = CONTAINER_OF(watch, struct shm_channel, attempt.listener);
    struct attempt *attempt = &shm->attempt;
    if (!service_may_open(shm->rendezvous->is_urgent)) {
        watch_postpone(watch);
        return;
    }
    long fd = peer_socket_takes_links() ? SYS(accept4, watch->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK) : -EMFILE;
    if (fd == -EAGAIN)
        return;
    if (fd < 0) {
        path_events.failed(&shm->channel, reason_of_error(fd));
        return;
    }
    if (attempt->tcp_peer.is_elsewhere) {
        enum reason failure = introduce(shm, fd);
        if (failure)
            drop_link(shm, failure);
        return;
    }
    struct link_ends ends = proof_identify((int)fd);
    if (!proof_is_peers_user(shm->rendezvous, &attempt->tcp_peer, &ends)) {
        shm->channel.setback = REASON_UNPROVEN;
        peer_socket_close((int)fd);
        return;
    }
    peer_socket_close_link(&attempt->link);
    attempt->ends = ends;
    if (adopt_link(attempt, fd))
        hello_came(&attempt->link, 0);
    else
        path_events.failed(&shm->channel, REASON_DESCRIPTOR_LIMIT);
}

static socklen_t name_rendezvous_point(const struct rendezvous *rendezvous, struct sockaddr_un *name)
{
    bool is_client = rendezvous->role == ROLE_CLIENT;
    struct address_text client = address_text(is_client ? &rendezvous->local : &rendezvous->peer);
    struct address_text server = address_text(is_client ? &rendezvous->peer : &rendezvous->local);
    *name = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length =
        snprintf(name->sun_path + 1, sizeof name->sun_path - 1, "libsdp/%.47s/%.47s", client.text, server.text);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

/* A peer that we have is likely to claim the connection soon, and dialling is cheaper than listening. */
static bool may_listen(const struct shm_channel *shm)
{
    if (!TAILQ_EMPTY(&peers) && !shm->rendezvous->is_required && shm->attempt.retries < TRIES_BEFORE_LISTENING)
        return false;
    return listener_count < MOST_LISTENERS ||
           clock_now() >= TAILQ_FIRST(&listeners)->attempt.listening_since + LISTENING_TIME;
}

static enum reason listen_on(struct shm_channel *shm, long fd)
{
    struct attempt *attempt = &shm->attempt;
    if (listener_count == MOST_LISTENERS) {
        struct shm_channel *oldest = TAILQ_FIRST(&listeners);
        stop_listening(oldest);
        retry_after(oldest, SECOND / 2);
    }
    if (!own_fd_adopt(&attempt->listener.fd, fd))
        return REASON_DESCRIPTOR_LIMIT;
    attempt->is_dialler = false;
    attempt->listening_since = clock_now();
    TAILQ_INSERT_TAIL(&listeners, shm, attempt.of_listeners);
    listener_count++;
    return watch_set(&attempt->listener, EPOLLIN) ? REASON_NONE : REASON_RESOURCES;
}

/* Takes `fd`, which has just connected. REASON_NO_PEER asks for another try. */
static enum reason call(struct shm_channel *shm, int fd)
{
    struct attempt *attempt = &shm->attempt;
    attempt->is_dialler = true;
    attempt->ends = proof_identify(fd);
    bool is_right_user = proof_is_peers_user(shm->rendezvous, &attempt->tcp_peer, &attempt->ends);
    struct peer *known = peer_find(&attempt->ends);
    if (is_right_user && !known && peers_make_room(&attempt->ends, 0))
        return adopt_link(attempt, fd) ? greet(shm, conf_settings()->ring_size, -1) : REASON_DESCRIPTOR_LIMIT;
    peer_socket_prepare(fd);
    peer_socket_close(fd);
    if (!is_right_user || !known)
        return is_right_user ? REASON_DESCRIPTOR_LIMIT : REASON_UNPROVEN;
    enum reason failure = claim_from(shm, known);
    return failure ? failure : REASON_NO_PEER;
}

/* These two give REASON_NO_PEER unless they have a link or a listener. */
static enum reason meet_in_namespace(struct shm_channel *shm, bool listens)
{
    struct sockaddr_un name;
    socklen_t size = name_rendezvous_point(shm->rendezvous, &name);
    long fd = SYS(socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0)
        return reason_of_error(fd);
    if (listens && !SYS(bind, fd, &name, size)) {
        SYS(listen, fd, BACKLOG);
        return listen_on(shm, fd);
    }
    if (!SYS(connect, fd, &name, size))
        return call(shm, (int)fd);
    SYS(close, fd);
    return REASON_NO_PEER;
}

static enum reason folder_has_failed(long error)
{
    static bool is_logged;
    if (error == -EMFILE || error == -ENFILE || error == -ENOMEM)
        return REASON_RESOURCES;
    if (!is_logged)
        log_line(LOG_AT_ERROR, "cannot use shm_folder %s: %s; it must be a writable folder, and /proc must be mounted",
                 conf_settings()->shm_folder, strerror((int)-error));
    is_logged = true;
    return REASON_NO_FOLDER;
}

static enum reason meet_in_folder(struct shm_channel *shm, bool listens)
{
    struct attempt *attempt = &shm->attempt;
    struct folder_entry theirs = {.key = attempt->key, .role = !shm->rendezvous->role};
    long link = folder_dial(&theirs);
    if (link == -ECONNREFUSED && listens) {
        attempt->entry = (struct folder_entry){.key = attempt->key, .role = shm->rendezvous->role};
        long listener = folder_listen(&attempt->entry, BACKLOG);
        if (listener < 0)
            return folder_has_failed(listener);
        enum reason failure = listen_on(shm, listener);
        if (attempt->listener.fd < 0)
            folder_remove(&attempt->entry);
        /* Listen, then look; so does the other end. */
        if (failure || (link = folder_dial(&theirs)) < 0)
            return failure;
        stop_listening(shm);
    }
    if (link < 0)
        return link == -ECONNREFUSED ? REASON_NO_PEER : folder_has_failed(link);
    attempt->is_dialler = true;
    attempt->entry = theirs;
    return introduce(shm, link);
}

static enum reason dial_or_listen(struct shm_channel *shm)
{
    if (!peer_socket_takes_links())
        return REASON_RESOURCES;
    bool listens = may_listen(shm), has_room = !listens || peers_make_room(NULL, 0);
    enum reason failure =
        (shm->attempt.tcp_peer.is_elsewhere ? meet_in_folder : meet_in_namespace)(shm, listens && has_room);
    if (failure != REASON_NO_PEER)
        return failure;
    /* A peer that we have needs no more descriptors, so it gets a while to claim the connection. */
    if (!has_room && !shm->peer && (TAILQ_EMPTY(&peers) || shm->attempt.retries >= TRIES_WITHOUT_ROOM))
        return REASON_DESCRIPTOR_LIMIT;
    drop_link(shm, failure);
    return REASON_NONE;
}

static void retry_due(struct timer *timer)
{
    struct shm_channel *shm = CONTAINER_OF(timer, struct shm_channel, attempt.retry);
    if (!service_may_open(shm->rendezvous->is_urgent)) {
        timer_postpone(timer);
        return;
    }
    bool was_claiming = shm->peer;
    enum reason failure = claim_post(shm);
    if (!failure && shm->peer && !was_claiming)
        retry_after(shm, CLAIM_TIME);
    else if (!failure && shm->attempt.listener.fd < 0 && shm->attempt.link.fd < 0)
        failure = dial_or_listen(shm);
    if (failure)
        path_events.failed(&shm->channel, failure);
}

enum reason rendezvous_begin(struct shm_channel *shm)
{
    shm->attempt.link.fd = -1;
    shm->attempt.listener = (struct watch){.fd = -1, .ready = someone_dialled};
    shm->attempt.retry.due = retry_due;
    enum reason failure = claim_post(shm);
    if (failure || TAILQ_EMPTY(&peers))
        return failure ? failure : dial_or_listen(shm);
    retry_after(shm, shm->peer ? CLAIM_TIME : MILLISECOND);
    return REASON_NONE;
}

void rendezvous_listen_anew(void)
{
    for (struct shm_channel *shm; (shm = TAILQ_FIRST(&listeners));) {
        rendezvous_end(shm);
        rendezvous_retry_soon(shm);
    }
}

void rendezvous_forked(void)
{
    TAILQ_INIT(&listeners);
    listener_count = 0;
}
