/* The true TCP peer, played by a mock that breaks the protocol. */
#include "tests/guards/mock.h"

enum { NEWS = 1, EXCHANGED = 100 };

static int tcp, link_fd, memory;
static struct mock_peer peer;
static unsigned channel_id;
static struct shm_header *header;
static struct lane *ours, *theirs; /* by their writers: the mock, and the library */
static char *our_ring, *their_ring;

static int open_cold(void)
{
    capture_log();
    return connect_to_raw_end(&tcp);
}

static void make_busy(int fd)
{
    send_single_bytes(fd, BUSY_CALLS);
    EXPECT_TRUE(raw_receive_all(tcp, inbox, BUSY_CALLS));
}

static void dial_and_greet(int fd, uint32_t version, uint32_t ring_size)
{
    struct meeting_point point = meeting_point_of(fd);
    link_fd = dial(&point);
    greet(link_fd, (struct greeting){version, ring_size, make_proof(tcp, link_fd), -1});
}

static void answer_and_greet(int fd, uint32_t version, int offered)
{
    struct meeting_point point = meeting_point_of(fd);
    int listener = listen_at(&point);
    make_busy(fd);
    link_fd = answer(listener);
    EXPECT(await_greeting(link_fd).version, SHM_VERSION);
    greet(link_fd, (struct greeting){version, RING_SIZE, make_proof(tcp, link_fd), offered});
}

static void ring_doorbell(void)
{
    ring_channel(&peer, channel_id);
}

static void tell(void)
{
    theirs->signals |= NEWS;
    ring_doorbell();
}

static struct message offer(int fd, int offered)
{
    if (!peer.board)
        peer = meet(fd, tcp);
    return claim(&peer, fd, make_proof(tcp, peer.link), offered);
}

static void open_channel(int fd)
{
    memory = make_memory(MEMORY_SIZE, ALL_SEALS);
    struct message answer = offer(fd, memory);
    EXPECT(answer.type, MESSAGE_ACCEPT);
    channel_id = answer.id;
    header = map_shared(memory, MEMORY_SIZE);
    ours = &header->lanes[job.near_is_client];
    theirs = &header->lanes[!job.near_is_client];
    our_ring = (char *)header + SHM_HEADER_SIZE + job.near_is_client * RING_SIZE;
    their_ring = (char *)header + SHM_HEADER_SIZE + !job.near_is_client * RING_SIZE;
    AWAIT(ours->cursor & LANE_READY);
}

static uint64_t cursor_at(uint64_t offset)
{
    return offset << LANE_STATE_BITS | LANE_READY | LANE_STARTED;
}

/* Both rings carry bytes, which shows that the mock can keep the protocol. */
static void exchange(int fd)
{
    char *sent = outgoing(EXCHANGED);
    uint64_t from = theirs->end;
    GIVE(fd, EXCHANGED);
    EXPECT(theirs->end, from + EXCHANGED);
    EXPECT(memcmp(their_ring + from, sent, EXCHANGED), 0);
    theirs->cursor = cursor_at(theirs->end);
    memcpy(our_ring + ours->end, sent, EXCHANGED);
    ours->end += EXCHANGED;
    EXPECT(recv(fd, inbox, sizeof inbox, MSG_DONTWAIT), EXCHANGED);
    EXPECT(memcmp(inbox, sent, EXCHANGED), 0);
}

static int open_moved(void)
{
    int fd = open_cold();
    make_busy(fd);
    open_channel(fd);
    ours->complete = true;
    ours->cursor |= LANE_STARTED;
    theirs->cursor |= LANE_READY;
    tell();
    AWAIT(theirs->cursor & LANE_STARTED);
    exchange(fd);
    return fd;
}

static void expect_reset(int fd, long result)
{
    EXPECT_ERROR(result, ECONNRESET);
    EXPECT(count_logged("reset (protocol)"), 1);
    EXPECT_TRUE(events_soon(tcp, 0) & POLLERR);
    EXPECT_ERROR(send(fd, "", 1, MSG_NOSIGNAL), EPIPE);
    OK(close(fd));
}

static void end_beyond_the_ring(void)
{
    ours->end += RING_SIZE + 1;
}

static void end_goes_back(void)
{
    ours->end--;
}

static void end_at_the_top(void)
{
    ours->end = UINT64_MAX;
}

static void cursor_is_moved(void)
{
    ours->cursor = cursor_at(1);
    ours->end++;
}

static void cursor_is_frozen_unstarted(void)
{
    ours->cursor = LANE_FROZEN;
    theirs->signals |= NEWS;
}

static void freeze_beyond_the_end(void)
{
    theirs->cursor = cursor_at(theirs->end + 1) | LANE_FROZEN;
    theirs->signals |= NEWS;
}

static void punch_a_hole(void)
{
    OK(fallocate(memory, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, MEMORY_SIZE));
}

static void scribble(void)
{
    for (size_t i = 0; i < sizeof *header / sizeof(uint64_t); i++)
        ((_Atomic uint64_t *)header)[i] = (uint64_t)random_below(INT64_MAX) << 1 | (uint64_t)random_below(2);
}

static long receive_after_poll(int fd)
{
    EXPECT_TRUE(events_soon(fd, POLLIN));
    return receive_byte(fd);
}

static long receive_after_epoll(int fd)
{
    EXPECT_TRUE(epoll_events(epoll_with(fd, EPOLLIN), fd, patience_ms()));
    return receive_byte(fd);
}

/* The nonsense comes before a receive, and during each kind of sleep. */
BODY(read_nonsense)
{
    void (*spoil)(void) = (void (*)(void))variant;
    long (*const sleepers[])(int) = {receive_byte, receive_after_poll, receive_after_epoll};
    fd = open_moved();
    spoil();
    expect_reset(fd, receive_byte(fd));
    for (size_t i = 0; i < COUNT_OF(sleepers); i++) {
        struct task task;
        fd = open_moved();
        start_blocked_task(&task, sleepers[i], fd);
        spoil();
        ring_doorbell();
        expect_reset(fd, finish_task(&task));
    }
}
ROW(end_beyond_the_ring, UNCONNECTED, read_nonsense, end_beyond_the_ring)
ROW(end_goes_back, UNCONNECTED, read_nonsense, end_goes_back)
ROW(end_at_the_top, UNCONNECTED, read_nonsense, end_at_the_top)
ROW(cursor_is_moved, UNCONNECTED, read_nonsense, cursor_is_moved)
ROW(cursor_is_frozen_unstarted, UNCONNECTED, read_nonsense, cursor_is_frozen_unstarted)
ROW(freeze_beyond_the_end, UNCONNECTED, read_nonsense, freeze_beyond_the_end)
ROW(hole_in_the_memory, UNCONNECTED, read_nonsense, punch_a_hole)
ROW(random_header, UNCONNECTED, read_nonsense, scribble)

CASE(credit_for_bytes_never_sent, UNCONNECTED)
{
    fd = open_moved();
    theirs->cursor = cursor_at(4 * MIB);
    /* The credit is read when the ring is full, unless the stall clock has sampled it before. */
    long first = EXPECT_RANGE(send(fd, inbox, MIB, MSG_NOSIGNAL), -1, RING_SIZE);
    expect_reset(fd, first < 0 ? first : send(fd, inbox, MIB, MSG_NOSIGNAL));
}

CASE(freeze_before_its_own_credit, UNCONNECTED)
{
    fd = open_moved();
    fill(fd);
    theirs->cursor = cursor_at(theirs->start) | LANE_FROZEN;
    tell();
    expect_reset(fd, receive_byte(fd));
}

/* As after `ss --kill`: the writer lives, and may have accepted more. */
CASE(reset_of_a_living_writer_is_no_end_of_file, UNCONNECTED)
{
    fd = open_moved();
    OK(RAW(SYS_connect, tcp, (long)&(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr)));
    EXPECT_ERROR(receive_byte(fd), ECONNRESET);
}

static atomic_bool flooding = true;

static long flood(int unused)
{
    while (flooding)
        tell();
    return unused;
}

CASE(endless_news_holds_no_call_up, UNCONNECTED)
{
    struct task task;
    fd = open_moved();
    set_timeout(fd, SO_RCVTIMEO, 20);
    start_task(&task, flood, 0);
    EXPECT_ERROR(receive_byte(fd), EAGAIN);
    EXPECT(poll(&(struct pollfd){fd, POLLIN, 0}, 1, 20), 0);
    EXPECT(epoll_events(epoll_with(fd, EPOLLIN), fd, 20), 0);
    exchange(fd);
    OK(close(fd));
    flooding = false;
    finish_task(&task);
}

static void exchange_by_epoll(int set, int other)
{
    FAR_START(give_soon, 1);
    EXPECT(epoll_events(set, other, -1), EPOLLIN);
    FAR_FINISH();
    TAKE(other, 1);
    prove_open(other);
}

CASE(endless_rings_leave_the_rest_of_a_set_alone, UNCONNECTED | FAST)
{
    struct task task;
    int set = epoll_with(open_moved(), EPOLLIN);
    EXPECT(epoll_events(set, -1, 1), 0);
    fd = open_connection((struct opening){0});
    OK(epoll_change(set, EPOLL_CTL_ADD, fd, EPOLLIN));
    start_task(&task, flood, 0);
    for (int i = 0; i < 20; i++)
        exchange_by_epoll(set, fd);
    flooding = false;
    finish_task(&task);
}

/* The mock never reads its doorbell, or its link. */
CASE(full_doorbell_holds_no_send_up, UNCONNECTED | FAST)
{
    enum { MORE_THAN_A_SOCKET_HOLDS = 5000 };
    fd = open_moved();
    uint64_t end = theirs->end + MORE_THAN_A_SOCKET_HOLDS;
    while (theirs->end < end) {
        theirs->await_bytes = UINT64_MAX;
        for (int number = 0; number < 2; number++) {
            peer.board->summaries[number][peer.side].lines = 0;
            peer.board->summaries[number][peer.side].is_readable = false;
        }
        EXPECT(send(fd, "", 1, 0), 1);
    }
    fd = open_connection((struct opening){0});
    exchange_by_epoll(epoll_with(fd, EPOLLIN), fd);
}

static void expect_sealed(int sealed, long size)
{
    EXPECT_ERROR(ftruncate(sealed, 0), EPERM);
    EXPECT_ERROR(ftruncate(sealed, 2 * size), EPERM);
    EXPECT_ERROR(fcntl(sealed, F_ADD_SEALS, F_SEAL_WRITE), EPERM);
}

CASE(memory_cannot_be_resized, UNCONNECTED)
{
    int passed[2], first = open_moved();
    expect_sealed(peer.board_fd, sizeof *peer.board);
    fd = open_cold();
    *board_post(peer.board, key_of(fd)) |= board_post_bit(key_of(fd), 1, !job.near_is_client);
    make_busy(fd);
    EXPECT(await_message(peer.link, passed).type, MESSAGE_CLAIM);
    expect_sealed(passed[1], MEMORY_SIZE);
    use_connection(0);
    exchange(first);
}

static void expect_tcp(int fd, const char *logged)
{
    expect_hang_up(link_fd);
    AWAIT(count_logged(logged));
    make_busy(fd);
    EXPECT(count_logged("moved"), 0);
}

CASE(sound_memory_is_taken, UNCONNECTED)
{
    fd = open_cold();
    answer_and_greet(fd, SHM_VERSION, peer.board_fd = make_memory(sizeof *peer.board, ALL_SEALS));
    peer = (struct mock_peer){.link = link_fd, .board = map_shared(peer.board_fd, sizeof *peer.board)};
    exchange_doorbells(&peer);
    open_channel(fd);
    AWAIT(count_logged("moved to shm"));
}

enum { UNSOUND_KINDS = 5 };

static int unsound_memory(int kind, long size)
{
    int offers[UNSOUND_KINDS] = {make_memory(size, ALL_SEALS & ~F_SEAL_SHRINK), make_memory(size / 2, ALL_SEALS),
                                 make_memory(size, ALL_SEALS | F_SEAL_WRITE), -1, OK(open("/dev/zero", O_RDWR))};
    return offers[kind];
}

CASE(board_that_could_fault_is_refused, UNCONNECTED)
{
    for (int kind = 0; kind < UNSOUND_KINDS; kind++) {
        fd = open_cold();
        answer_and_greet(fd, SHM_VERSION, unsound_memory(kind, sizeof(struct board)));
        expect_tcp(fd, "stays on TCP");
    }
}

CASE(memory_that_could_fault_is_refused, UNCONNECTED)
{
    for (int kind = 0; kind < UNSOUND_KINDS - 1; kind++) {
        fd = open_cold();
        make_busy(fd);
        EXPECT(offer(fd, unsound_memory(kind, MEMORY_SIZE)).type, MESSAGE_DECLINE);
        AWAIT(count_logged("stays on TCP"));
    }
    /* What is no memfd at all ends the peer. */
    send_passing(peer.link, &(struct message){.type = MESSAGE_CLAIM}, make_proof(tcp, peer.link),
                 unsound_memory(UNSOUND_KINDS - 1, MEMORY_SIZE));
    expect_hang_up(peer.link);
    make_busy(fd);
    EXPECT(count_logged("moved"), 0);
}

CASE(odd_ring_sizes_are_refused, UNCONNECTED)
{
    const uint32_t sizes[] = {0, SHM_SMALLEST_RING / 2, SHM_SMALLEST_RING + 4096, SHM_LARGEST_RING * 2, UINT32_MAX};
    fd = open_cold();
    make_busy(fd);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        dial_and_greet(fd, SHM_VERSION, sizes[i]);
        expect_hang_up(link_fd);
    }
    make_busy(fd);
}

CASE(listener_of_another_version, UNCONNECTED)
{
    fd = open_cold();
    answer_and_greet(fd, SHM_VERSION + 1, make_memory(sizeof(struct board), ALL_SEALS));
    expect_tcp(fd, "stays on TCP (version)");
}

CASE(dialler_of_another_version, UNCONNECTED)
{
    fd = open_cold();
    make_busy(fd);
    dial_and_greet(fd, SHM_VERSION + 1, RING_SIZE);
    struct greeting heard = await_greeting(link_fd);
    EXPECT(heard.version, SHM_VERSION);
    EXPECT(heard.memory, -1);
    expect_tcp(fd, "stays on TCP (version)");
}

/* Needs `sdp` at the near end. Were the writer killed at this moment, the reader would believe `complete`. */
CASE(insisting_writer_starts_with_its_early_bytes, UNCONNECTED)
{
    for (int round = 0; round < 50; round++) {
        fd = open_cold();
        GIVE(fd, EXCHANGED);
        open_channel(fd);
        theirs->cursor |= LANE_READY;
        tell();
        while (!(theirs->cursor & LANE_STARTED))
            continue;
        if (theirs->complete)
            EXPECT(theirs->end, EXCHANGED);
    }
}
