/* The bytes of a peer that has died or is stopped, and the socket of a parent that has. */
#include <sys/wait.h>

#include "tests/support/tools.h"

/* After this long a killed writer loses nothing, on any path. */
enum { IDLE_US = 200000, SLOW_MACHINE_FACTOR = 5 };

static void let_the_writer_idle(void)
{
    sleep_us(job.path == PATH_VERBS ? SLOW_MACHINE_FACTOR * IDLE_US : IDLE_US);
}

CASE(an_idle_peer_that_is_killed_gives_an_ordinary_end_of_file, ENDS)
{
    let_the_writer_idle();
    FAR(die, 0);
    EXPECT(events_soon(fd, POLLIN | POLLRDHUP), POLLIN | POLLRDHUP);
    sleep_us(IDLE_US / 4); /* whatever the library sent to the dead socket would have brought a reset by now */
    EXPECT(events_now(fd, POLLIN | POLLRDHUP), POLLIN | POLLRDHUP);
    EXPECT(receive_byte(fd), 0);
    EXPECT(get_option(fd, SOL_SOCKET, SO_ERROR), 0);
}

enum reader { ITSELF, CHILD, STDIO, RAW_CALLS };
enum { LAST_WORDS = 100 * KIB };

static void take_last_words(int fd, enum reader reader)
{
    FILE *file = reader == STDIO || reader == RAW_CALLS ? fdopen(fd, "r") : NULL;
    if (reader == STDIO) {
        RECEIVES(fread(inbox, 1, sizeof inbox, file), LAST_WORDS);
        EXPECT_TRUE(feof(file) && !ferror(file));
    } else if (reader == RAW_CALLS) {
        EXPECT_TRUE(raw_receive_all(fd, inbox, LAST_WORDS));
        check_received(inbox, LAST_WORDS);
        EXPECT(RAW(SYS_read, fd, (long)inbox, 1), 0);
    } else {
        TAKE(fd, LAST_WORDS);
        EXPECT(receive_byte(fd), 0);
    }
}

BODY(read_a_dead_writer)
{
    FAR(give, LAST_WORDS + 10);
    TAKE(fd, 10);
    let_the_writer_idle();
    FAR(die, 0);
    sleep_us(50000);
    pid_t child = variant == CHILD ? OK(fork()) : 0;
    if (child) {
        OK(close(fd));
        expect_success(child);
        return;
    }
    take_last_words(fd, (enum reader)variant);
    if (variant == CHILD)
        _exit(0);
}
ROW(a_dead_writers_bytes_arrive, ENDS, read_a_dead_writer, ITSELF)
ROW(a_dead_writers_bytes_reach_a_forked_child, ENDS, read_a_dead_writer, CHILD)
ROW(a_dead_writers_bytes_reach_stdio, ENDS, read_a_dead_writer, STDIO)
ROW(a_dead_writers_bytes_reach_the_kernel, ENDS, read_a_dead_writer, RAW_CALLS)

CASE(a_writer_that_dies_during_a_move_loses_none_of_tcps_backlog, UNCONNECTED | ENDS)
{
    fd = open_connection((struct opening){.cold = true});
    FAR(fill, 0);
    for (int i = 0; i < 50; i++)
        TAKE(fd, 1);
    sleep_us(4 * IDLE_US);
    long accepted = FAR(die, 0);
    EXPECT(take_rest(fd), 0);
    EXPECT(current_end()->received, accepted);
}

BODY(read_a_stopped_writer)
{
    ARRIVE(fd, LOAD);
    FAR(stop, 0);
    pid_t child = variant ? OK(fork()) : 0;
    if (!variant)
        EXPECT(system("true"), 0); /* NOLINT(cert-env33-c) */
    if (!child)
        RECEIVES(recv(fd, inbox, sizeof inbox, MSG_DONTWAIT), LOAD);
    if (variant && !child)
        _exit(0);
    if (child)
        expect_success(child);
    FAR(continue, 0);
}
ROW(a_stopped_writers_bytes_stay_readable_across_system, OPEN, read_a_stopped_writer, false)
ROW(a_stopped_writers_bytes_reach_a_forked_child, OPEN | ONE_HOST, read_a_stopped_writer, true)

static bool is_stopped(pid_t process)
{
    char name[32], text[256] = "";
    snprintf(name, sizeof name, "/proc/%d/stat", process);
    int file = OK(open(name, O_RDONLY));
    OK(read(file, text, sizeof text - 1));
    OK(close(file));
    return strstr(text, ") T ");
}

/* Between hosts the stream is in the parent's own memory, so the socket is not ready until that goes on. */
static void use_the_socket_of_a_stopped_parent(int fd)
{
    AWAIT(is_stopped(getppid()));
    long sent = send(fd, outgoing(1), 1, MSG_DONTWAIT);
    if (job.path == PATH_VERBS) {
        EXPECT_ERROR(sent, EAGAIN);
        EXPECT(events_now(fd, POLLIN | POLLOUT), 0);
        OK(kill(getppid(), SIGCONT));
        GIVE(fd, 1);
    } else {
        SENDS(sent, 1);
    }
    FAR(take, 1);
    UNLOAD_BOTH_WAYS(fd);
    OK(kill(getppid(), SIGCONT));
}

CASE(the_child_of_a_stopped_parent_can_use_the_socket, UNCONNECTED | ENDS)
{
    pid_t parent = OK(fork());
    if (parent) {
        expect_success(parent);
        return;
    }
    fd = open_connection((struct opening){0});
    LOAD_BOTH_WAYS(fd);
    pid_t child = OK(fork());
    if (!child) {
        use_the_socket_of_a_stopped_parent(fd);
        _exit(0);
    }
    OK(raise(SIGSTOP));
    expect_success(child);
    warm_up(fd);
    _exit(0);
}
