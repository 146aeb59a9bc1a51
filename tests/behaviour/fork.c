/* A socket that a child inherits. Offsets are shared, so parent and child can take turns in one stream. */
#include <dlfcn.h>
#include <sys/resource.h>

#include "tests/support/tools.h"

enum forker { FORK, BARE_FORK, SYSCALL_CLONE };

static pid_t fork_by(long forker)
{
    if (forker == SYSCALL_CLONE)
        return OK(syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0));
    pid_t (*call)(void) = forker == FORK ? fork : (pid_t(*)(void))dlsym(RTLD_DEFAULT, "_Fork");
    if (!call)
        fail("this libc lacks _Fork; leave out '*bare_fork*'");
    return OK(call());
}

BODY(child_takes_a_turn)
{
    LOAD_BOTH_WAYS(fd);
    pid_t child = fork_by(variant);
    if (child == 0) {
        TAKE(fd, LOAD / 2);
        GIVE(fd, 10);
        _exit(0);
    }
    expect_success(child);
    TAKE(fd, LOAD / 2);
    GIVE(fd, 10);
    FAR(take, LOAD + 20);
}
ROW(child_takes_a_turn, OPEN, child_takes_a_turn, FORK)
ROW(bare_fork_child_takes_a_turn, OPEN, child_takes_a_turn, BARE_FORK)
ROW(syscall_clone_child_takes_a_turn, OPEN, child_takes_a_turn, SYSCALL_CLONE)

CASE(child_takes_a_turn_with_no_memory_to_map, OPEN)
{
    struct rlimit usual;
    OK(getrlimit(RLIMIT_AS, &usual));
    LOAD_BOTH_WAYS(fd);
    OK(setrlimit(RLIMIT_AS, &(struct rlimit){0, usual.rlim_max}));
    pid_t child = fork();
    OK(setrlimit(RLIMIT_AS, &usual));
    if (OK(child) == 0) {
        UNLOAD_BOTH_WAYS(fd);
        _exit(0);
    }
    expect_success(child);
}

BODY(child_only_leaves)
{
    LOAD_BOTH_WAYS(fd);
    pid_t child = OK(fork());
    if (child == 0) {
        if (variant)
            OK(close(fd));
        exit(0);
    }
    expect_success(child);
    UNLOAD_BOTH_WAYS(fd);
}
ROW(child_exits, FAST, child_only_leaves, false)
ROW(child_closes_and_exits, FAST, child_only_leaves, true)

/* Forks a child that does nothing until the returned descriptor is closed. */
static int fork_holder(pid_t *child)
{
    int ends[2];
    OK(pipe(ends));
    *child = OK(fork());
    if (*child == 0) {
        close(ends[1]);
        _exit((int)read(ends[0], inbox, 1));
    }
    return ends[1];
}

CASE(parent_goes_on_beside_an_idle_child, FAST)
{
    pid_t child;
    int leash = fork_holder(&child);
    prove_still_on_path(fd);
    OK(close(leash));
    expect_success(child);
}

FAR_STEP(expect_no_end_of_file)
{
    EXPECT(poll(&(struct pollfd){fd, POLLIN, 0}, 1, 5), 0);
    return 0;
}

CASE(end_of_file_waits_for_the_last_holder, ENDS)
{
    pid_t child;
    int leash = fork_holder(&child);
    GIVE(fd, LOAD);
    OK(close(fd));
    FAR(take, LOAD);
    FAR(expect_no_end_of_file, 0);
    OK(close(leash));
    EXPECT(FAR(take_to_end, 0), 0);
}

CASE(parent_closes_and_child_goes_on, OPEN)
{
    int closed[2];
    OK(pipe(closed));
    LOAD_BOTH_WAYS(fd);
    pid_t child = OK(fork());
    if (child != 0) {
        OK(close(fd));
        EXPECT(write(closed[1], "x", 1), 1);
        expect_success(child);
        exit(0);
    }
    EXPECT(read(closed[0], inbox, 1), 1);
    UNLOAD_BOTH_WAYS(fd);
}

BODY(parent_leaves)
{
    LOAD_BOTH_WAYS(fd);
    pid_t parent = getpid();
    if (OK(fork()) != 0)
        exit(0);
    if (variant)
        AWAIT(getppid() != parent);
    UNLOAD_BOTH_WAYS(fd);
}
ROW(parent_exits_while_child_goes_on, OPEN, parent_leaves, false)
ROW(parent_exits_before_child_goes_on, OPEN, parent_leaves, true)

CASE(daemon_goes_on, OPEN)
{
    LOAD_BOTH_WAYS(fd);
    OK(daemon(1, 0));
    alarm((unsigned)job.patience_s * 2); /* it has left the process group that the supervisor kills */
    UNLOAD_BOTH_WAYS(fd);
}

CASE(grandchild_takes_a_turn, OPEN)
{
    LOAD_BOTH_WAYS(fd);
    pid_t child = OK(fork());
    if (child == 0) {
        pid_t grandchild = OK(fork());
        if (grandchild == 0)
            UNLOAD_BOTH_WAYS(fd);
        else
            expect_success(grandchild);
        _exit(0);
    }
    expect_success(child);
}

CASE(many_turns, OPEN)
{
    for (int i = 0; i < 5; i++) {
        child_takes_a_turn(fd, FORK);
        prove_open(fd);
    }
}

CASE(child_writes_while_parent_reads, OPEN)
{
    pid_t child = OK(fork());
    if (child == 0) {
        GIVE(fd, LOAD);
        FAR(take, LOAD);
        FAR(give, LOAD);
        _exit(0);
    }
    TAKE(fd, LOAD);
    expect_success(child);
}

BODY(child_waits)
{
    int set = epoll_with(fd, EPOLLIN);
    ARRIVE(fd, 1);
    pid_t child = OK(fork());
    if (child == 0) {
        EXPECT(variant ? (int)epoll_events(set, fd, patience_ms()) : events_soon(fd, POLLIN), POLLIN);
        _exit(0);
    }
    expect_success(child);
    TAKE(fd, 1);
}
ROW(child_polls, OPEN, child_waits, false)
ROW(child_waits_on_an_inherited_set, OPEN, child_waits, true)

CASE(child_shuts_down_for_both, ENDS)
{
    GIVE(fd, LOAD);
    pid_t child = OK(fork());
    if (child == 0)
        _exit(shutdown(fd, SHUT_WR));
    expect_success(child);
    EXPECT_ERROR(send(fd, inbox, 1, MSG_NOSIGNAL), EPIPE);
    EXPECT(FAR(take_to_end, 0), LOAD);
}

CASE(child_sets_nonblocking_for_both, OPEN)
{
    pid_t child = OK(fork());
    if (child == 0)
        _exit(fcntl(fd, F_SETFL, O_NONBLOCK));
    expect_success(child);
    EXPECT_ERROR(read(fd, inbox, 1), EAGAIN);
}

CASE(fork_beside_a_blocked_reader, OPEN)
{
    struct task reader;
    start_blocked_task(&reader, receive_byte, fd);
    pid_t child = OK(fork());
    if (child == 0) {
        GIVE(fd, 10);
        _exit(0);
    }
    expect_success(child);
    FAR(take, 10);
    FAR(give, 1);
    RECEIVES(finish_task(&reader), 1);
}

CASE(childs_own_connection_moves, FAST)
{
    pid_t child = OK(fork());
    if (child == 0) {
        prove_still_on_path(open_connection((struct opening){0}));
        exit(0);
    }
    expect_success(child);
    use_connection(0);
}

/* As in nginx. */
CASE(worker_accepts_on_an_inherited_listener, UNCONNECTED | ONE_ROLE | FAST)
{
    int port;
    int listener = open_listener(NATIVE, &port);
    pid_t child = OK(fork());
    if (child != 0) {
        expect_success(child);
        exit(0);
    }
    begin_connection();
    FAR(connect, port);
    warm_up(OK(accept(listener, NULL, NULL)));
}

/* As in PostgreSQL. */
CASE(connection_moves_in_the_child_that_it_is_left_to, UNCONNECTED | FAST)
{
    fd = open_connection((struct opening){.cold = true});
    pid_t child = OK(fork());
    if (child != 0) {
        OK(close(fd));
        expect_success(child);
        exit(0);
    }
    warm_up(fd);
}

CASE(vfork_child_leaves_the_parent_whole, OPEN)
{
    LOAD_BOTH_WAYS(fd);
    /* NOLINTBEGIN(clang-analyzer-unix.Vfork): real programs do this. */
    pid_t child = vfork();
    if (child == 0) {
        dup2(STDERR_FILENO, fd);
        close(fd);
        _exit(0);
    }
    /* NOLINTEND(clang-analyzer-unix.Vfork) */
    expect_success(child);
    UNLOAD_BOTH_WAYS(fd);
}
