/* A socket with several holders moves when only one uses it, and comes back whole for any other. */
#include <dlfcn.h>
#include <limits.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "tests/behaviour/passing.h"
#include "tests/support/tools.h"

/* One process waits at a gate until another opens it. */
struct gate {
    int ends[2];
};

static struct gate make_gate(void)
{
    struct gate gate;
    OK(pipe2(gate.ends, O_CLOEXEC));
    return gate;
}

static void open_gate(struct gate gate)
{
    EXPECT(write(gate.ends[1], "x", 1), 1);
}

static void await_gate(struct gate gate)
{
    EXPECT(read(gate.ends[0], &(char){0}, 1), 1);
}

static int open_cold(void)
{
    return open_connection((struct opening){.cold = true});
}

/* Forks. True in the one that is to use the socket first. */
static bool fork_user(long child_uses, pid_t *child)
{
    *child = OK(fork());
    return !*child == !!child_uses;
}

static void join(pid_t child)
{
    if (!child)
        _exit(0);
    expect_success(child);
}

/* As in Redis while it saves, and in sshd, whose parent only watches. */
BODY(one_uses_and_then_the_other)
{
    struct gate loaded = make_gate(), unloaded = make_gate();
    pid_t child;
    fd = open_cold();
    if (fork_user(variant, &child)) {
        warm_up(fd);
        LOAD_BOTH_WAYS(fd);
        open_gate(loaded);
        await_gate(unloaded);
        prove_open(fd);
    } else {
        await_gate(loaded);
        UNLOAD_BOTH_WAYS(fd);
        open_gate(unloaded);
    }
    join(child);
}
ROW(parent_moves_beside_an_idle_child, UNCONNECTED | OPEN, one_uses_and_then_the_other, false)
ROW(child_moves_beside_an_idle_parent, UNCONNECTED | OPEN, one_uses_and_then_the_other, true)

/* The first child has the mapping of a channel that has since ended. */
CASE(idle_child_outlasts_a_channel, OPEN)
{
    struct gate loaded = make_gate();
    pid_t first = OK(fork()), second;
    if (!first) {
        await_gate(loaded);
        UNLOAD_BOTH_WAYS(fd);
        _exit(0);
    }
    if (fork_user(true, &second))
        prove_open(fd);
    join(second);
    warm_up(fd);
    LOAD_BOTH_WAYS(fd);
    fork_user(true, &second);
    join(second);
    open_gate(loaded);
    expect_success(first);
}

FAR_STEP(kernel_received)
{
    return kernel_received(fd);
}

static bool bypasses_tcp(int fd, bool reads)
{
    long before = reads ? kernel_received(fd) : FAR(kernel_received, 0);
    if (reads) {
        ARRIVE(fd, 20 * KIB);
        TAKE(fd, 20 * KIB);
    } else {
        GIVE(fd, 20 * KIB);
        FAR(take, 20 * KIB);
    }
    return job.path == PATH_TCP || before == (reads ? kernel_received(fd) : FAR(kernel_received, 0));
}

static void use_one_way(int fd, bool reads)
{
    if (reads) {
        FAR(give, 10);
        TAKE(fd, 10);
    } else {
        GIVE(fd, 10);
        FAR(take, 10);
    }
}

/* As in rsync. The child has the busy direction, and the parent the other until it takes both. */
BODY(each_has_a_direction)
{
    struct gate parents_turn = make_gate(), childs_turn = make_gate();
    fd = open_cold();
    pid_t child = OK(fork());
    if (!child) {
        await_gate(childs_turn);
        AWAIT(bypasses_tcp(fd, variant));
        open_gate(parents_turn);
        await_gate(childs_turn);
        EXPECT_TRUE(bypasses_tcp(fd, variant));
        if (variant)
            ARRIVE(fd, LOAD);
        else
            GIVE(fd, LOAD);
        open_gate(parents_turn);
        await_gate(childs_turn);
        _exit(0);
    }
    for (int turn = 0; turn < 2; turn++) {
        use_one_way(fd, !variant);
        open_gate(childs_turn);
        await_gate(parents_turn);
    }
    use_one_way(fd, !variant);
    if (variant) {
        TAKE(fd, LOAD);
    } else {
        GIVE(fd, 10);
        FAR(take, LOAD + 10);
    }
    open_gate(childs_turn);
    expect_success(child);
}
ROW(reader_moves_while_another_writes, UNCONNECTED | OPEN, each_has_a_direction, true)
ROW(writer_moves_while_another_reads, UNCONNECTED | OPEN, each_has_a_direction, false)

/* Only SIGKILL leaves no time to return, and then the parent must get an error and not a gap. */
BODY(moving_child_dies)
{
    int status = 0;
    fd = open_cold();
    pid_t child = OK(fork());
    if (!child) {
        warm_up(fd);
        ARRIVE(fd, LOAD);
        raise((int)variant);
    }
    EXPECT(waitpid(child, &status, 0), child);
    EXPECT(status, variant);
    if (variant == SIGKILL && job.path != PATH_TCP)
        EXPECT_ERROR(read(fd, inbox, 1), ECONNRESET);
    else
        TAKE(fd, LOAD);
}
ROW(parent_reads_on_after_the_child_is_terminated, UNCONNECTED | OPEN, moving_child_dies, SIGTERM)
ROW(parent_sees_no_gap_after_the_child_is_killed, UNCONNECTED | ENDS, moving_child_dies, SIGKILL)

/* Closing any descriptor of a socket drops the process's locks on it. */
BODY(moving_child_stops)
{
    int status = 0;
    struct gate unloaded = make_gate();
    fd = open_cold();
    pid_t child = OK(fork());
    if (!child) {
        warm_up(fd);
        LOAD_BOTH_WAYS(fd);
        int copy = OK(dup(fd));
        OK(variant ? dup2(unloaded.ends[0], copy) : close(copy));
        raise(SIGSTOP);
        await_gate(unloaded);
        _exit(0);
    }
    EXPECT(waitpid(child, &status, WUNTRACED), child);
    EXPECT_TRUE(WIFSTOPPED(status));
    EXPECT(poll(&(struct pollfd){fd, POLLRDHUP, 0}, 1, 200), 0);
    OK(kill(child, SIGCONT));
    UNLOAD_BOTH_WAYS(fd);
    open_gate(unloaded);
    expect_success(child);
}
ROW(child_that_stops_after_closing_a_copy_is_not_dead, UNCONNECTED | ONE_ROLE | OPEN, moving_child_stops, false)
ROW(child_that_stops_after_replacing_a_copy_is_not_dead, UNCONNECTED | ONE_ROLE | OPEN, moving_child_stops, true)

CASE(child_that_is_killed_when_idle_takes_nothing_along, UNCONNECTED | ONE_ROLE | OPEN)
{
    fd = open_cold();
    pid_t child = OK(fork());
    if (!child) {
        warm_up(fd);
        for (int i = 0; i < 40 && job.path != PATH_TCP; i++)
            HERE, sleep_us(100000);
        raise(SIGKILL);
    }
    EXPECT(waitpid(child, NULL, 0), child);
}

/* As in sshd before the login. */
CASE(moves_once_a_sandboxed_child_has_gone, UNCONNECTED | FAST)
{
    struct sock_filter allow = BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW);
    struct gate used = make_gate(), tried = make_gate();
    fd = open_cold();
    pid_t child = OK(fork());
    if (!child) {
        OK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
        OK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){1, &allow}));
        open_gate(used);
        await_gate(tried);
        prove_open(fd);
        _exit(0);
    }
    await_gate(used);
    for (int i = 0; i < 50; i++) {
        long before = kernel_received(fd);
        prove_open(fd);
        EXPECT_TRUE(kernel_received(fd) > before);
        sleep_us(1000);
    }
    open_gate(tried);
    expect_success(child);
    warm_up(fd);
}

/* Busy for longer than a move takes, and each byte that comes is on TCP. */
static void expect_to_stay(int fd)
{
    for (long until = now_us() + 150000; now_us() < until; sleep_us(200)) {
        long before = kernel_received(fd);
        prove_open(fd);
        EXPECT_TRUE(kernel_received(fd) > before);
    }
}

static bool handler_allocates;

static void live_in_a_handler(int signal)
{
    (void)signal;
    pid_t child = OK(fork());
    if (!child && handler_allocates) {
        EXPECT(fclose(fopen("/dev/null", "r")), 0);
        open_connection((struct opening){0});
    } else if (!child) {
        expect_to_stay(open_cold());
    }
    join(child);
}

/* As PostgreSQL's receiver of the log does. */
BODY(fork_in_a_handler)
{
    handler_allocates = variant;
    catch_signal(SIGUSR1, live_in_a_handler, 0);
    raise(SIGUSR1);
}
ROW(child_of_a_handler_moves_once_it_has_allocated, UNCONNECTED | ENDS, fork_in_a_handler, true)
ROW(child_of_a_handler_stays_until_then, UNCONNECTED | ENDS, fork_in_a_handler, false)

enum starter { SPAWN, PIDFD_SPAWN, FORK, SYSTEM };

/* A shell without the library. Its descriptor 9 is the gate. */
static void start_shell(long starter, struct gate gate, const char *command)
{
    char *const arguments[] = {"sh", "-c", (char *)command, NULL};
    pid_t child = 0;
    unsetenv("LD_PRELOAD");
    EXPECT(fcntl(gate.ends[0], F_DUPFD, 9), 9);
    if (starter == SYSTEM) {
        EXPECT(system(command), 0);
    } else if (starter == FORK) {
        struct gate closes_on_exec = make_gate();
        if (!OK(fork()))
            OK(execv("/bin/sh", arguments));
        OK(close(closes_on_exec.ends[1]));
        EXPECT(read(closes_on_exec.ends[0], inbox, 1), 0);
    } else {
        __typeof__(posix_spawn) *spawn = dlsym(RTLD_DEFAULT, starter == SPAWN ? "posix_spawn" : "pidfd_spawn");
        EXPECT_TRUE(spawn);
        EXPECT(spawn(&child, "/bin/sh", NULL, NULL, arguments, environ), 0);
    }
}

static void reap(long starter)
{
    int status = 0;
    if (starter != SYSTEM)
        OK(wait(&status));
    EXPECT(status, 0);
}

/* As in Java, whose helper closes all that it inherits. */
BODY(heir_closes_it)
{
    char command[64];
    struct gate gate = make_gate();
    snprintf(command, sizeof command, "exec %d>&-; head -c 1 <&9 >/dev/null", fd);
    LOAD_BOTH_WAYS(fd);
    start_shell(variant, gate, command);
    UNLOAD_BOTH_WAYS(fd);
    warm_up(fd);
    open_gate(gate);
    reap(variant);
}
ROW(moves_again_once_a_spawned_program_has_closed_it, FAST, heir_closes_it, SPAWN)
ROW(moves_again_once_a_forked_program_has_closed_it, FAST, heir_closes_it, FORK)

/* The program itself ends at once, and leaves the socket to an orphan, which writes to it later. */
BODY(heir_keeps_it)
{
    char command[96];
    struct gate gate = make_gate();
    snprintf(command, sizeof command, "{ head -c 1 <&9 >/dev/null; head -c %d <&%d >&%d; } &", LOAD, fd, fd);
    start_shell(variant, gate, command);
    reap(variant);
    expect_to_stay(fd);
    ARRIVE(fd, LOAD);
    open_gate(gate);
    count_skipped(LOAD);
    FAR(take_back, LOAD);
    if (job.path != PATH_TCP) /* there it would count the echo as stray bytes */
        warm_up(fd);
}
ROW(waits_for_an_orphan_of_a_spawned_program, OPEN, heir_keeps_it, SPAWN)
ROW(waits_for_an_orphan_of_a_forked_program, OPEN, heir_keeps_it, FORK)
ROW(waits_for_an_orphan_of_system, OPEN, heir_keeps_it, SYSTEM)
ROW(waits_for_an_orphan_of_pidfd_spawn, OPEN | NEEDS_PIDFD_SPAWN, heir_keeps_it, PIDFD_SPAWN)

static int receive_socket(int channel, int flags)
{
    return current_end()->fd = receive_descriptor(channel, flags);
}

enum passing { AT_ONCE, AFTER_A_FAILURE, PEEKED };

/* As in Node.js's cluster. */
BODY(receiver_moves_it)
{
    struct gate stayed = make_gate(), closed = make_gate();
    int channel[2];
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, channel));
    pid_t child = OK(fork());
    if (!child) {
        if (variant == PEEKED)
            receive_descriptor(channel[1], MSG_PEEK);
        fd = receive_socket(channel[1], 0);
        UNLOAD_BOTH_WAYS(fd);
        expect_to_stay(fd);
        open_gate(stayed);
        await_gate(closed);
        if (variant == PEEKED)
            expect_to_stay(fd);
        else
            warm_up(fd);
        _exit(0);
    }
    fd = open_connection((struct opening){0});
    LOAD_BOTH_WAYS(fd);
    if (variant == AFTER_A_FAILURE)
        EXPECT_ERROR(send_descriptor(stayed.ends[1], fd, false), ENOTSOCK);
    EXPECT(send_descriptor(channel[0], fd, false), 1);
    await_gate(stayed);
    expect_to_stay(fd);
    OK(close(fd));
    open_gate(closed);
    expect_success(child);
}
ROW(receiver_moves_once_the_sender_has_closed, UNCONNECTED | ENDS, receiver_moves_it, AT_ONCE)
ROW(receiver_moves_after_a_failed_send, UNCONNECTED | ENDS, receiver_moves_it, AFTER_A_FAILURE)
ROW(receiver_that_peeked_has_a_second_descriptor, UNCONNECTED | ENDS, receiver_moves_it, PEEKED)

CASE(sender_moves_again_once_the_receiver_has_closed, FAST)
{
    int channel[2];
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, channel));
    EXPECT(send_descriptor(channel[0], fd, false), 1);
    expect_to_stay(fd); /* it is in the message */
    int copy = receive_descriptor(channel[1], 0);
    expect_to_stay(fd);
    OK(close(copy));
    warm_up(fd);
}

CASE(receiver_waits_for_the_senders_child, OPEN)
{
    struct gate stayed = make_gate();
    int channel[2];
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, channel));
    pid_t child = OK(fork());
    if (!child) {
        await_gate(stayed);
        prove_open(fd);
        _exit(0);
    }
    EXPECT(send_descriptor(channel[0], fd, false), 1);
    OK(close(fd));
    fd = receive_socket(channel[1], 0);
    expect_to_stay(fd);
    open_gate(stayed);
    expect_success(child);
    warm_up(fd);
}

FAR_STEP(echo_bypasses_tcp)
{
    long before = kernel_received(fd);
    GIVE(fd, 1);
    far_take_back(fd, 1);
    return kernel_received(fd) == before;
}

/* As in sshd. The new program echoes, on descriptor 0 or on a copy. */
BODY(program_gets_it_as_standard_input)
{
    enum { ROUNDS = 100 };
    char path[PATH_MAX] = "";
    OK(readlink("/proc/self/exe", path, sizeof path - sizeof "standard_echo"));
    strcpy(strrchr(path, '/') + 1, "standard_echo");
    fd = open_cold();
    pid_t child = OK(fork());
    if (!child) {
        OK(dup2(fd, STDIN_FILENO));
        OK(dup2(fd, STDOUT_FILENO));
        OK(execl(path, path, variant ? "copy" : "stdio", NULL));
    }
    for (int round = 0; round < 2 * ROUNDS; round++, sleep_us(500)) {
        if (round == ROUNDS)
            OK(close(fd));
        bool bypassed = FAR(echo_bypasses_tcp, 0);
        if (round < ROUNDS || !variant)
            EXPECT(bypassed, false);
    }
    if (variant && job.path != PATH_TCP)
        AWAIT(FAR(echo_bypasses_tcp, 0));
    FAR(close, 0);
    expect_success(child);
}
ROW(program_moves_a_copy_of_its_standard_input, UNCONNECTED | ENDS, program_gets_it_as_standard_input, true)
ROW(program_that_keeps_its_standard_input_stays, UNCONNECTED | ENDS, program_gets_it_as_standard_input, false)
