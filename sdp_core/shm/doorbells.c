#include "sdp_core/shm/doorbells.h"

#include "sdp_core/base/own_fd.h"
#include "sdp_core/base/peer_socket.h"
#include "sdp_core/base/pool.h"
#include "sdp_core/shm/message.h"
#include "sdp_core/shm/shm.h"

/* By id. A channel keeps its id when it goes back to its pool. */
static struct shm_channel *_Atomic *channels;
static unsigned last_id;

#define for_each_bit(bit, word)                                                       \
    for (uint64_t rest_##bit = (word), bit;                                           \
         rest_##bit && (bit = (uint64_t)__builtin_ctzll(rest_##bit), 1); /* NOLINT */ \
         rest_##bit &= rest_##bit - 1)

/* A doorbell that is still readable needs only a new edge. Each shutdown gives one, with no buffer to allocate; and
 * nothing is ever read at this end. */
static void ring(int doorbell, _Atomic uint32_t *is_readable)
{
    if (*is_readable || atomic_exchange(is_readable, true))
        SYS(shutdown, doorbell, SHUT_RD);
    else
        SYS(sendto, doorbell, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

void doorbells_ring(struct peer *peer, uint64_t doorbells, unsigned their_id)
{
    unsigned side = !peer->side, line = their_id / IDS_A_LINE;
    for_each_bit (number, doorbells) {
        if (number >= peer->their_doorbell_count)
            return;
        /* Mark the id, then its line; the sleeper empties the doorbell, then takes the lines, then the ids. */
        peer->board->marks[line][number][side][their_id % IDS_A_LINE / 64] |= UINT64_C(1) << their_id % 64;
        if (atomic_fetch_or(&peer->board->summaries[number][side].lines, UINT64_C(1) << line))
            continue;
        if (number)
            ring(peer->their_doorbells[number], &peer->board->summaries[number][side].is_readable);
        else
            message_send(peer->link.fd, &(struct message){.type = MESSAGE_RING}, NOTHING_PASSED);
    }
}

static void wake(struct shm_channel *shm, bool is_for_service)
{
    struct channel *channel = &shm->channel;
    if (!is_for_service || atomic_exchange(&shm->is_relayed, false))
        path_events.wake(channel);
    if (is_for_service && atomic_exchange(&shm->reports_arrival, false))
        path_events.bytes_arrived(channel);
    if (is_for_service && *channel->signals & SIGNAL_PEER_CHANGED)
        path_events.peer_changed(channel);
}

static void wake_if_connected(const struct peer *peer, struct shm_channel *shm, bool is_for_service)
{
    if (!shm)
        return;
    lock_take(&shm->waking);
    if (shm->woken_by == peer)
        wake(shm, is_for_service);
    lock_drop(&shm->waking);
}

static void wake_marked(struct peer *peer, size_t number)
{
    _Atomic uint64_t *lines = &peer->board->summaries[number][peer->side].lines;
    for_each_bit (line, *lines ? atomic_exchange(lines, 0) : 0) {
        _Atomic uint64_t *words = peer->board->marks[line][number][peer->side];
        for (size_t word = 0; word < IDS_A_LINE / 64; word++)
            for_each_bit (bit, words[word] ? atomic_exchange(&words[word], 0) : 0)
                wake_if_connected(peer, channels[line * IDS_A_LINE + word * 64 + bit], !number);
    }
}

void doorbells_answer_for_service(struct peer *peer)
{
    wake_marked(peer, 0);
}

static void drain(struct shm_doorbell *own)
{
    int fd = own->doorbell.fd;
    char rings[512]; /* more than the socket's buffer holds, at a byte a packet */
    long count = own->refuses_descriptors ? SYS(recvfrom, fd, rings, sizeof rings, MSG_DONTWAIT)
                                          : peer_socket_receive(fd, rings, sizeof rings);
    /* It would stay readable for ever. */
    if (UNLIKELY(count <= 0 && count != -EAGAIN) && !atomic_exchange(&own->peer->hung_up, true))
        work_schedule(&own->peer->work);
}

static void answer(struct doorbell *doorbell, enum doorbell_event event)
{
    struct shm_doorbell *own = CONTAINER_OF(doorbell, struct shm_doorbell, doorbell);
    struct peer *peer = own->peer;
    size_t number = (size_t)(own - peer->doorbells);
    bool is_marked = peer->board->summaries[number][peer->side].lines;
    if (event == DOORBELL_UNASKED && !is_marked)
        return;
    if (event != DOORBELL_EDGE || !is_marked) {
        drain(own);
        /* After the bytes and before the marks: a ring that finds it still set has left its mark. */
        peer->board->summaries[number][peer->side].is_readable = false;
    }
    wake_marked(peer, number);
}

unsigned doorbells_lease(struct peer *peer, struct alarm *alarm)
{
    if (UNLIKELY(peer->hung_up))
        return 0;
    /* The peer has the first before it has a channel. */
    unsigned made = peer->doorbell_count, usable = made;
    if (made > 2)
        usable = (unsigned)least(made, most(peer->board->sides[!peer->side].doorbells_held, 2));
    for (unsigned number = 1; number < usable; number++)
        if (doorbell_is_leased_to(&peer->doorbells[number].doorbell, alarm))
            return number;
    for (unsigned number = 1; number < usable; number++)
        if (doorbell_lease(&peer->doorbells[number].doorbell, alarm))
            return number;
    if (usable == made && !peer->wants_doorbell && !atomic_exchange(&peer->wants_doorbell, true))
        work_schedule(&peer->work);
    return 0;
}

/* Beyond the first, doorbells only save time. So they leave half of the budget to others. */
static bool may_have_more(unsigned count)
{
    return count == 1 || (count < FUTEX_DOORBELL && own_fd_room() > own_fd_budget() / 2);
}

/* The sleeper makes the pair, since whoever else holds a socket can block those who read it. */
bool doorbells_add(struct peer *peer)
{
    int ends[2] = {-1, -1};
    if (!may_have_more(peer->doorbell_count) ||
        SYS(socketpair, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends))
        return false;
    struct shm_doorbell *own = &peer->doorbells[peer->doorbell_count];
    peer_socket_prepare(ends[0]);
    own->refuses_descriptors = peer_socket_refuse_descriptors(ends[0]);
    own->peer = peer;
    bool is_made =
        own_fd_adopt(&own->doorbell.fd, ends[0]) &&
        !message_send(peer->link.fd, &(struct message){.type = MESSAGE_DOORBELL, .id = (uint16_t)peer->doorbell_count},
                      (struct passed){.proof = -1, .memory = -1, .doorbell = ends[1]});
    SYS(close, ends[1]);
    if (!is_made) {
        own_fd_close(&own->doorbell.fd);
        return false;
    }
    lock_take(&own->doorbell.lock);
    own->doorbell.answer = answer;
    lock_drop(&own->doorbell.lock);
    peer->doorbell_count++;
    return true;
}

bool doorbells_accept(struct peer *peer, unsigned number, int *socket)
{
    unsigned count = peer->their_doorbell_count;
    if (*socket < 0 || number != count || !may_have_more(count) || !own_fd_room() ||
        !own_fd_take(&peer->their_doorbells[count], *socket))
        return false;
    *socket = -1;
    own_fd_charge(peer->their_doorbells[count]);
    peer->board->sides[peer->side].doorbells_held = ++peer->their_doorbell_count;
    return true;
}

bool doorbells_enrol(struct shm_channel *shm)
{
    if (shm->id)
        return true;
    if (last_id == SHM_IDS - 1 || (!channels && !(channels = pages_take(SHM_IDS * sizeof *channels))))
        return false;
    shm->id = ++last_id;
    channels[shm->id] = shm;
    return true;
}

void doorbells_connect(struct shm_channel *shm, struct peer *peer)
{
    lock_take(&shm->waking);
    shm->woken_by = peer;
    lock_drop(&shm->waking);
}

void doorbells_forked(void)
{
    for (unsigned id = 1; id <= last_id; id++) {
        lock_drop(&channels[id]->waking);
        channels[id]->woken_by = NULL;
    }
}
