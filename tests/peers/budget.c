/* The library keeps to a twentieth of the descriptors, and what does not fit runs on TCP. */
#include <sys/wait.h>

#include "tests/guards/mock.h"
#include "tests/peers/echo.h"

enum { LIMIT = 1024, BUDGET = LIMIT / 20 };

static int port;

/* The child runs $SDP_STAT for this process, once the pipe that this gives is closed. */
static int prepare_stat(pid_t *asker)
{
    int ends[2];
    OK(pipe(ends));
    if ((*asker = OK(fork())))
        return ends[1];
    OK(close(ends[1]));
    EXPECT(read(ends[0], inbox, 1), 0);
    execlp("bash", "bash", "-c", "eval \"$SDP_STAT\"", NULL);
    _exit(1);
}

CASE(connections_up_to_the_limit, OWN_PROCESSES)
{
    enum { CONNECTIONS = 900, MOST_HELD = 40 };
    static int fds[CONNECTIONS];
    pid_t asker;
    set_descriptor_limit(LIMIT);
    pid_t server = start_server(serve_by_epoll, listen_on_port(&port));
    int cue = prepare_stat(&asker);
    for (int i = 0; i < CONNECTIONS; i++)
        fds[i] = connect_to_port(port);
    echo_until_moved(fds, CONNECTIONS);
    EXPECT_RANGE(count_library_descriptors(getpid()), 1, MOST_HELD);
    EXPECT_RANGE(count_library_descriptors(server), 1, MOST_HELD);

    int files = 0;
    while (open("/dev/null", O_RDONLY) >= 0)
        files++;
    EXPECT_TRUE(CONNECTIONS + files >= LIMIT - BUDGET);
    OK(dup2(STDERR_FILENO, cue));
    expect_success(asker);
    for (int i = 0; i < CONNECTIONS; i++)
        EXPECT_TRUE(echo(fds[i]));
    end_server(server);
}

static int echo_on_all(const int *fds, int count)
{
    int moved = 0;
    for (int i = 0; i < count; i++)
        moved += echo(fds[i]);
    EXPECT_RANGE(count_library_descriptors(getpid()), 0, BUDGET);
    return moved;
}

CASE(more_peers_than_fit, OWN_PROCESSES)
{
    enum { SERVERS = 24, FEWEST_MOVED = 10 };
    pid_t servers[SERVERS];
    int ports[SERVERS] = {0}, fds[SERVERS];
    set_descriptor_limit(LIMIT);
    for (int i = 0; i < SERVERS; i++)
        servers[i] = start_server(serve_by_epoll, listen_on_port(&ports[i]));
    capture_log();
    for (int i = 0; i < SERVERS; i++)
        fds[i] = connect_to_port(ports[i]);
    AWAIT(echo_on_all(fds, SERVERS) >= FEWEST_MOVED && count_logged("stays on TCP (descriptor-limit)"));

    /* A peer that we have needs no more of them. */
    int known = 0;
    while (!echo(fds[known]))
        known++;
    echo_until_moved(&(int){connect_to_port(ports[known])}, 1);

    /* And one that falls idle makes way for a busy one. */
    int left_out = 0;
    for (int i = 0; i < SERVERS; i++)
        if (!echo(fds[i]))
            fds[left_out++] = fds[i];
    AWAIT(echo_on_all(fds, left_out) && count_logged("returned to TCP (descriptor-limit)"));
    for (int i = 0; i < SERVERS; i++)
        end_server(servers[i]);
}

enum { THREADS = 2 * BUDGET };

static long (*serve_on_thread)(int fd);

/* A poll of more than one descriptor sleeps on an eventfd. */
static long serve_one_by_poll(int fd)
{
    char bytes[256];
    struct pollfd entries[] = {{fd, POLLIN, 0}, {.fd = -1}};
    for (long count; OK(poll(entries, 2, -1)) && (count = recv(fd, bytes, sizeof bytes, 0)) > 0;)
        EXPECT(send(fd, bytes, (size_t)count, 0), count);
    return 0;
}

static void serve_by_a_thread_each(int listener)
{
    static struct task threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        start_task(&threads[i], serve_on_thread, OK(accept(listener, NULL, NULL)));
    pause();
}

static bool has_settled(const int *fds, pid_t server)
{
    int moved = echo_on_all(fds, THREADS);
    return moved >= BUDGET / 4 && moved < BUDGET && count_library_descriptors(server) <= BUDGET;
}

static pid_t start_threaded_server(long (*serve)(int fd))
{
    set_descriptor_limit(LIMIT);
    capture_log();
    serve_on_thread = serve;
    return start_server(serve_by_a_thread_each, listen_on_port(&port));
}

CASE(more_sleepers_than_fit, OWN_PROCESSES)
{
    int fds[THREADS];
    pid_t server = start_threaded_server(serve_one_by_poll);
    for (int i = 0; i < THREADS; i++)
        fds[i] = connect_to_port(port);
    AWAIT(has_settled(fds, server) && count_logged("TCP (descriptor-limit)"));
    end_server(server);
}

CASE(blocked_threads_need_no_descriptors, OWN_PROCESSES)
{
    int fds[THREADS];
    pid_t server = start_threaded_server(serve_one);
    for (int i = 0; i < THREADS; i++) { /* in turn, since a thread does need one while its connection changes over */
        fds[i] = connect_to_port(port);
        echo_until_moved(&fds[i], 1);
    }
    EXPECT(echo_on_all(fds, THREADS), THREADS);
    EXPECT_RANGE(count_library_descriptors(server), 1, BUDGET);
    end_server(server);
}
