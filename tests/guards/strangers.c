/* A third process at the meeting point. It gets nothing, and the connection works on and moves. */
#include "tests/guards/mock.h"

enum { SAME_USER = 0, NOBODY = 65534 };

static struct meeting_point point;
static pid_t stranger;
static int cues[2];

static void give_cue(void)
{
    EXPECT(write(cues[stranger != 0], "", 1), 1);
}

static bool has_cue(void)
{
    return RAW(SYS_recvfrom, cues[stranger != 0], (long)inbox, 1, MSG_DONTWAIT) == 1;
}

/* Opens a connection that has yet to try a move, and runs `act` in a process that does not hold it. */
static int open_beside(void (*act)(bool is_other_user), long user)
{
    capture_log();
    keep_a_thread_waiting();
    int fd = open_connection((struct opening){.cold = true});
    point = meeting_point_of(fd);
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, cues));
    if ((stranger = OK(fork())) == 0) {
        OK(close(fd));
        if (user != SAME_USER)
            OK(setuid((uid_t)user));
        give_cue();
        act(user != SAME_USER);
        exit(0);
    }
    AWAIT(has_cue());
    return fd;
}

static void ping_until_cue(int fd)
{
    AWAIT((prove_open(fd), has_cue()));
}

static void move_once_it_has_left(int fd)
{
    give_cue();
    expect_success(stranger);
    warm_up(fd);
}

/* The best that it can make: right in all but the socket. */
static struct greeting forgery(int link, int memory)
{
    int own_socket = OK(RAW(SYS_socket, AF_INET, SOCK_STREAM));
    return (struct greeting){SHM_VERSION, RING_SIZE, make_proof(own_socket, link), memory};
}

static struct greeting overhear(int link)
{
    struct greeting heard = await_greeting(link);
    EXPECT(heard.memory, -1);
    return heard;
}

static void squat(bool is_other_user)
{
    int listener = listen_at(&point);
    give_cue();
    for (int caller = 0; caller < 4; caller++) {
        int link = answer(listener);
        if (!is_other_user)
            overhear(link);
        greet(link, forgery(link, make_memory(sizeof(struct board), ALL_SEALS)));
        expect_hang_up(link);
    }
    give_cue();
    AWAIT(has_cue());
}

/* Each end gets the other's true proof, with the stranger's memory. */
static void relay(bool is_other_user)
{
    int listener = listen_at(&point);
    give_cue();
    int links[] = {answer(listener), answer(listener)};
    for (int i = 0; i < 2 && !is_other_user; i++) {
        struct greeting heard = overhear(links[i]);
        heard.memory = make_memory(sizeof(struct board), ALL_SEALS);
        greet(links[!i], heard);
    }
    expect_hang_up(links[0]);
    expect_hang_up(links[1]);
    give_cue();
    AWAIT(has_cue());
}

static void outlast(void (*act)(bool), long user)
{
    int fd = open_beside(act, user);
    AWAIT(has_cue());
    ping_until_cue(fd);
    AWAIT(count_logged("stays on TCP (unproven)"));
    prove_stays_on_tcp(fd);
    move_once_it_has_left(fd);
}

BODY(outlast_a_squatter)
{
    outlast(squat, variant);
}
ROW(binds_first, UNCONNECTED | FAST, outlast_a_squatter, SAME_USER)
ROW(binds_first_as_another_user, NEEDS_ROOT | UNCONNECTED | FAST, outlast_a_squatter, NOBODY)

BODY(outlast_a_relay)
{
    outlast(relay, variant);
}
ROW(relays, UNCONNECTED | FAST, outlast_a_relay, SAME_USER)
ROW(relays_as_another_user, NEEDS_ROOT | UNCONNECTED | FAST, outlast_a_relay, NOBODY)

/* Takes the near end's proof as a listener, and shows it to the far end as a dialler. */
static void replay(bool is_other_user)
{
    (void)is_other_user;
    int listener = listen_at(&point);
    give_cue();
    struct greeting heard = overhear(answer(listener));
    OK(close(listener));
    give_cue();
    int link = dial(&point);
    greet(link, heard);
    expect_hang_up(link);
    give_cue();
    AWAIT(has_cue());
}

FAR_STEP(take_single_bytes)
{
    keep_a_thread_waiting();
    while (argument--)
        TAKE(fd, 1);
    return 0;
}

CASE(replays_a_true_proof, UNCONNECTED | FAST)
{
    fd = open_beside(replay, SAME_USER);
    AWAIT(has_cue());
    send_single_bytes(fd, BUSY_CALLS);
    AWAIT(has_cue());
    FAR(take_single_bytes, BUSY_CALLS);
    AWAIT(has_cue());
    move_once_it_has_left(fd);
}

static void pester(bool is_other_user)
{
    (void)is_other_user;
    for (int round = 0; round < 4; round++) {
        int link = dial(&point);
        struct greeting greeting = forgery(link, -1);
        if (round == 1)
            greeting.proof = -1;
        else if (round == 2)
            greeting.proof = make_memory(0, 0);
        else if (round == 3)
            greeting.version++;
        greet(link, greeting);
        if (round == 3 && !is_other_user) /* it may learn our version */
            overhear(link);
        expect_hang_up(link);
    }
    int silent = dial(&point);
    give_cue();
    expect_hang_up(silent);
}

BODY(outlast_a_caller)
{
    fd = open_beside(pester, variant);
    send_single_bytes(fd, BUSY_CALLS);
    AWAIT(has_cue());
    FAR(take_single_bytes, BUSY_CALLS);
    warm_up(fd);
    expect_success(stranger);
    EXPECT(count_logged("stays on TCP"), 0);
}
ROW(dials_first, UNCONNECTED | FAST, outlast_a_caller, SAME_USER)
ROW(dials_first_as_another_user, NEEDS_ROOT | UNCONNECTED | FAST, outlast_a_caller, NOBODY)
