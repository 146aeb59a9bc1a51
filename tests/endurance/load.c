/* `rounds` seconds of mixed load between two long-lived processes. Every byte is checked, and so is what each process
 * holds whenever all connections have been closed. */
#include <sys/wait.h>

#include "tests/endurance/holdings.h"
#include "tests/support/tools.h"

enum { SLOTS = 24, PERIODS = 8, MOST_LEFT_UNREAD = 16 * KIB };

static struct slot {
    bool open;
    long first_offset, unread_here, unread_there;
} slots[SLOTS];
static int set;
static long connection_total, byte_total, fork_total, kill_total, stop_total;

/* Each connection of a slot has a payload of its own, so that a stale byte shows. */
FAR_STEP(begin_at)
{
    current_end()->sent = current_end()->received = argument;
    return 0;
}

static void open_slot(void)
{
    long offset = job.path == PATH_TCP ? 0 : connection_total << 30;
    FAR(begin_at, offset);
    far_begin_at(-1, offset);
    side->connection_count = side->current;
    /* A cold one moves under load, or ends while it is moving. */
    open_connection((struct opening){.cold = random_below(4) == 0});
    slots[side->current] = (struct slot){.open = true, .first_offset = offset};
    connection_total++;
}

static void read_leftovers(int fd)
{
    struct slot *slot = &slots[side->current];
    TAKE(fd, slot->unread_here);
    FAR(take, slot->unread_there);
    slot->unread_here = slot->unread_there = 0;
}

static void forget_slot(void)
{
    byte_total += current_end()->sent + current_end()->received - 2 * slots[side->current].first_offset;
    slots[side->current] = (struct slot){0};
}

static void leave_bytes_unread(int fd)
{
    struct slot *slot = &slots[side->current];
    read_leftovers(fd);
    GIVE(fd, slot->unread_there = random_below(MOST_LEFT_UNREAD));
    FAR(give, slot->unread_here = random_below(MOST_LEFT_UNREAD));
}

static void chat(int fd)
{
    read_leftovers(fd);
    OK(epoll_change(set, EPOLL_CTL_ADD, fd, random_below(2) ? EPOLLIN : EPOLLIN | EPOLLET));
    for (long turns = random_size(5); turns > 0; turns--) {
        long size = random_size(10);
        FAR_START(give, size);
        EXPECT(epoll_events(set, fd, patience_ms()), EPOLLIN);
        TAKE(fd, size);
        FAR_FINISH();
        prove_open(fd);
    }
    OK(epoll_change(set, EPOLL_CTL_DEL, fd, 0));
}

static void copy(int fd)
{
    long out = random_size(22), in = random_size(22);
    read_leftovers(fd);
    FAR_START(take, out);
    GIVE(fd, out);
    FAR_FINISH();
    FAR_START(give, in);
    TAKE(fd, in);
    FAR_FINISH();
}

/* Returns the end of what came before a clean end of file, or -1 after a reset: a writer that gets SIGKILL in the
 * middle of a burst on verbs takes bytes with it. */
FAR_STEP(outlive)
{
    long last = take_rest(fd);
    if (last && job.path == PATH_VERBS)
        EXPECT_ERROR(last, ECONNRESET);
    else
        EXPECT(last, 0);
    OK(close(fd));
    return last ? -1 : current_end()->received;
}

/* The child uses one connection, which returns, and merely holds the others. */
static void share_with_a_child(int fd)
{
    struct slot *slot = &slots[side->current];
    pid_t child = OK(fork());
    if (!child) {
        read_leftovers(fd);
        prove_open(fd);
        _exit(0);
    }
    expect_success(child);
    slot->unread_here = slot->unread_there = 0;
    fork_total++;
}

/* Bytes wait for the far side meanwhile. */
static void stop_the_peer(int fd)
{
    read_leftovers(fd);
    FAR(stop, 0);
    GIVE(fd, slots[side->current].unread_there = random_below(MOST_LEFT_UNREAD));
    sleep_us(random_size(14));
    FAR(continue, 0);
    stop_total++;
}

/* After any such call a process must meet its peers anew. */
FAR_STEP(forget_peers)
{
    return OK(seteuid(geteuid()));
}

static void meet_anew(int fd)
{
    if (random_below(2))
        FAR(forget_peers, 0);
    else
        far_forget_peers(fd, 0);
}

static void end_by_close(int fd)
{
    long size = random_size(16);
    read_leftovers(fd);
    FAR_START(take_to_end, 0);
    GIVE(fd, size);
    OK(close(fd));
    EXPECT(FAR_FINISH(), size);
    FAR(close, 0);
    forget_slot();
}

static void end_by_shutdown(int fd)
{
    struct slot *slot = &slots[side->current];
    OK(shutdown(fd, SHUT_WR));
    EXPECT(FAR(take_to_end, 0), slot->unread_there);
    FAR(close, 0);
    TAKE(fd, slot->unread_here);
    EXPECT(receive_byte(fd), 0);
    OK(close(fd));
    forget_slot();
}

/* A child takes the connection over, and writes until it is killed. Returns the end of what send accepted. */
FAR_STEP(give_until_killed)
{
    int status = 0;
    long life_us = 1 + random_below(job.path == PATH_VERBS ? 2000000 : 40000);
    pid_t child = OK(fork());
    if (!child) {
        for (int other = 0; other < SLOTS; other++) /* a killed holder could not let go of them */
            if (argument >> other & 1)
                OK(close(side->ends[other].fd));
        signal_every(SIGKILL, life_us);
        for (;;)
            GIVE(fd, random_size(16));
    }
    OK(close(fd));
    EXPECT(waitpid(child, &status, 0), child);
    EXPECT(status, SIGKILL);
    return current_end()->sent;
}

static void end_by_kill(int fd)
{
    long accepted, received, others = 0;
    for (int other = 0; other < SLOTS; other++)
        others |= (long)(slots[other].open && other != side->current) << other;
    read_leftovers(fd);
    if (random_below(2)) {
        FAR_START(give_until_killed, others);
        received = far_outlive(fd, 0);
        accepted = FAR_FINISH();
    } else {
        FAR_START(outlive, 0);
        accepted = far_give_until_killed(fd, others);
        received = FAR_FINISH();
    }
    if (received >= 0 && received < accepted)
        fail("a clean end of file, %ld bytes short", accepted - received);
    forget_slot();
    kill_total++;
}

static void act(void)
{
    static const struct {
        long weight;
        void (*run)(int fd);
    } actions[] = {{23, leave_bytes_unread}, {24, chat},           {24, copy},
                   {5, share_with_a_child},  {2, stop_the_peer},   {2, meet_anew},
                   {9, end_by_close},        {9, end_by_shutdown}, {2, end_by_kill}};
    use_connection((int)random_below(SLOTS));
    if (!slots[side->current].open)
        open_slot();
    size_t i = 0;
    for (long draw = random_below(100); (draw -= actions[i].weight) >= 0;)
        i++;
    actions[i].run(current_end()->fd);
}

static void close_all(void)
{
    for (use_connection(0); side->current < SLOTS; side->current++)
        if (slots[side->current].open)
            end_by_close(current_end()->fd);
    use_connection(0);
}

FAR_STEP(check_holdings)
{
    /* The buffers of the harness are to be at their full size from the first check on. */
    memset(inbox, 0, sizeof inbox);
    outgoing(MIB);
    check_holdings();
    return 0;
}

CASE(mixed, UNCONNECTED | ONE_ROLE | ENDS)
{
    fd = open_connection((struct opening){0});
    OK(fcntl(fd, F_SETFD, FD_CLOEXEC));
    prove_holdings_show();
    end_by_close(fd);
    set = OK(epoll_create1(0));
    for (int period = 0; period < PERIODS; period++) {
        job.near_is_client = period % 2; /* only the near side reads it */
        for (long end = now_us() + job.rounds * 1000000 / PERIODS; now_us() < end;)
            act();
        close_all();
        FAR_START(check_holdings, 0);
        far_check_holdings(-1, 0);
        FAR_FINISH();
    }
    printf("%ld bytes, %ld connections, %ld forks, %ld kills, %ld stops\n", byte_total, connection_total, fork_total,
           kill_total, stop_total);
}
