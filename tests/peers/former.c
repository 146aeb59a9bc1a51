/* A mock that truly held one connection, and so is a peer, tries for more. */
#include "tests/guards/mock.h"
#include "tests/peers/echo.h"

enum { MOST_IN_FLIGHT = 16, LIMIT = 1024, BUDGET = LIMIT / 20 };

static struct mock_peer peer;
static int raw_end;
static char *own_memory;

static void become_a_peer(void)
{
    int fd = connect_to_raw_end(&raw_end), memory = make_memory(MEMORY_SIZE, ALL_SEALS);
    send_single_bytes(fd, BUSY_CALLS);
    peer = meet(fd, raw_end);
    EXPECT(claim(&peer, fd, make_proof(raw_end, peer.link), memory).type, MESSAGE_ACCEPT);
    own_memory = map_shared(memory, MEMORY_SIZE);
    OK(close(fd));
    AWAIT(((struct lane *)(void *)own_memory)[!job.near_is_client].state == END_CLOSED);
}

FAR_STEP(take_bytes_singly)
{
    while (argument--)
        TAKE(fd, 1);
    return 0;
}

/* Only the near end looks for its peer. */
static int open_half_busy(void)
{
    int fd = open_connection((struct opening){.cold = true});
    send_single_bytes(fd, BUSY_CALLS);
    return fd;
}

static void move_and_copy(int fd)
{
    FAR(take_bytes_singly, BUSY_CALLS);
    warm_up(fd);
    LOAD_BOTH_WAYS(fd);
    UNLOAD_BOTH_WAYS(fd);
}

static void expect_no_stream_in(const char *memory)
{
    for (long i = SHM_HEADER_SIZE; i < MEMORY_SIZE; i++)
        if (memory[i])
            fail("a byte of the stream is at %ld", i);
}

static void post_everything(void)
{
    for (uint64_t key = 0; key < SHM_POSTS; key++)
        *board_post(peer.board, key) |= board_post_bit(key, 1, !job.near_is_client);
}

CASE(cannot_claim_another_connection, UNCONNECTED | FAST)
{
    become_a_peer();
    fd = open_half_busy();
    int memory = make_memory(MEMORY_SIZE, ALL_SEALS);
    int proofs[] = {make_proof(raw_end, peer.link), make_proof(peer.link, peer.link), -1};
    for (size_t i = 0; i < COUNT_OF(proofs); i++)
        EXPECT(claim(&peer, fd, proofs[i], memory).type, MESSAGE_DECLINE);
    move_and_copy(fd);
    expect_no_stream_in(map_shared(memory, MEMORY_SIZE));
    expect_no_stream_in(own_memory);
}

/* It answers with its old proof, and with the library's own. */
BODY(accept_falsely)
{
    int passed[2];
    become_a_peer();
    post_everything();
    fd = open_half_busy();
    struct message answer = await_message(peer.link, passed);
    EXPECT(answer.type, MESSAGE_CLAIM);
    answer.type = MESSAGE_ACCEPT;
    struct lane *lanes = map_shared(passed[1], MEMORY_SIZE);
    lanes[0].cursor = lanes[1].cursor = LANE_READY;
    EXPECT(send_passing(peer.link, &answer, variant ? passed[0] : make_proof(raw_end, peer.link), -1), MESSAGE_SIZE);
    AWAIT(lanes[!job.near_is_client].state == END_CLOSED);
    move_and_copy(fd);
    expect_no_stream_in((char *)lanes);
}
ROW(cannot_accept_with_its_old_proof, UNCONNECTED | FAST, accept_falsely, false)
ROW(cannot_accept_with_our_proof, UNCONNECTED | FAST, accept_falsely, true)

CASE(gets_few_claims_and_holds_no_move_up, UNCONNECTED | FAST)
{
    enum { CONNECTIONS = 2 * MOST_IN_FLIGHT };
    int passed[2], unread = 0;
    become_a_peer();
    post_everything();
    for (int i = 0; i < CONNECTIONS; i++)
        open_half_busy();
    for (int i = 0; i < MOST_IN_FLIGHT; i++)
        EXPECT(await_message(peer.link, passed).type, MESSAGE_CLAIM);
    for (int i = 1; i <= CONNECTIONS; i++) {
        use_connection(i);
        move_and_copy(current_end()->fd);
    }
    OK(ioctl(peer.link, FIONREAD, &unread));
    EXPECT(unread, 0);
}

CASE(gets_only_its_share_of_descriptors, UNCONNECTED | FAST)
{
    set_descriptor_limit(LIMIT);
    become_a_peer();
    for (int number = 2; number < 2 * SHM_DOORBELLS; number++) {
        int ends[2];
        OK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
        struct message message = {.type = MESSAGE_DOORBELL, .id = (uint16_t)number};
        EXPECT(send_passing(peer.link, &message, ends[1], -1), MESSAGE_SIZE);
        OK(close(ends[1]));
        AWAIT(peer.board->sides[0].doorbells_held > (unsigned)number || events_now(ends[0], POLLRDHUP));
    }
    EXPECT_RANGE(count_library_descriptors(getpid()), BUDGET / 4, BUDGET / 2 + 1);
    open_connection((struct opening){0});
}

CASE(keeps_a_doorbell_that_it_sends_behind_rings, UNCONNECTED | ONE_ROLE | ENDS)
{
    become_a_peer();
    for (uint16_t number = 2; number < 10; number++) {
        int ends[2];
        OK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
        for (int i = 0; i < 50; i++)
            EXPECT(send_passing(peer.link, &(struct message){.type = MESSAGE_RING}, -1, -1), MESSAGE_SIZE);
        struct message message = {.type = MESSAGE_DOORBELL, .id = number};
        EXPECT(send_passing(peer.link, &message, ends[1], -1), MESSAGE_SIZE);
        AWAIT(peer.board->sides[0].doorbells_held > number);
        EXPECT(events_now(ends[0], POLLRDHUP), 0);
    }
}

static atomic_bool is_scribbling = true;

static long scribble(int unused)
{
    while (is_scribbling) {
        memset(peer.board, 0xff, offsetof(struct board, posts));
        ring_channel(&peer, 1);
        sleep_us(1000);
    }
    return unused;
}

CASE(harms_nobody_by_its_board, UNCONNECTED | FAST)
{
    struct task task;
    become_a_peer();
    start_task(&task, scribble, 0);
    fd = open_connection((struct opening){0});
    for (int i = 0; i < 100; i++)
        prove_open(fd);
    is_scribbling = false;
    finish_task(&task);
}

BODY(say_nonsense)
{
    become_a_peer();
    const struct message nonsense[] = {{.type = 0}, {.type = MESSAGE_ACCEPT, .id = SHM_IDS}, {.type = MESSAGE_RING}};
    EXPECT_TRUE(send(peer.link, &nonsense[variant], variant == 2 ? MESSAGE_SIZE - 1 : MESSAGE_SIZE, 0) > 0);
    EXPECT_TRUE(events_soon(peer.link, POLLRDHUP));
    open_connection((struct opening){0});
}
ROW(ends_by_an_unknown_message, UNCONNECTED | FAST, say_nonsense, 0)
ROW(ends_by_an_impossible_id, UNCONNECTED | FAST, say_nonsense, 1)
ROW(ends_by_half_a_message, UNCONNECTED | FAST, say_nonsense, 2)
