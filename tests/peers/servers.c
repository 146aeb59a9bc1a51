/* Servers of each shape move all their connections, and peers may die, stop and come back. */
#include <glob.h>
#include <sys/wait.h>

#include "tests/peers/echo.h"

enum { WORKERS = 4, CONNECTIONS = 24 };

static int port, fds[CONNECTIONS];

static void connect_and_move(int *some, size_t count)
{
    for (size_t i = 0; i < count; i++)
        some[i] = connect_to_port(port);
    echo_until_moved(some, count);
}

CASE(workers_that_share_a_port, OWN_PROCESSES)
{
    pid_t workers[WORKERS];
    for (int i = 0; i < WORKERS; i++)
        workers[i] = start_server(serve_by_epoll, listen_on_port(&port));
    for (int half = 0; half < CONNECTIONS; half += CONNECTIONS / 2) /* the second finds them met */
        connect_and_move(fds + half, CONNECTIONS / 2);
    EXPECT_TRUE(count_links() > 1);
    for (int i = 0; i < WORKERS; i++)
        end_server(workers[i]);
}

static void serve_accepted(int fd)
{
    serve_one(fd);
}

static void serve_by_forking(int listener)
{
    for (;;)
        start_server(serve_accepted, OK(accept(listener, NULL, NULL)));
}

CASE(a_process_for_each_connection, OWN_PROCESSES)
{
    pid_t server = start_server(serve_by_forking, listen_on_port(&port));
    for (int i = 0; i < CONNECTIONS; i += 4)
        connect_and_move(fds + i, 4);
    for (int i = 0; i < CONNECTIONS; i++)
        OK(close(fds[i]));
    AWAIT(!count_links());
    end_server(server);
}

static long serve_set(int set)
{
    for (struct epoll_event event; epoll_wait(set, &event, 1, -1) == 1;) {
        uint64_t bytes;
        long count = OK(recv(event.data.fd, &bytes, sizeof bytes, 0));
        EXPECT(send(event.data.fd, &bytes, (size_t)count, 0), count);
    }
    return 0;
}

static void serve_by_threads(int listener)
{
    static struct task threads[WORKERS];
    for (int i = 0; i < WORKERS; i++)
        start_task(&threads[i], serve_set, OK(epoll_create1(0)));
    for (int i = 0;; i++)
        OK(epoll_change(threads[i % WORKERS].fd, EPOLL_CTL_ADD, OK(accept(listener, NULL, NULL)), EPOLLIN));
}

static long count_sleeps(pid_t process)
{
    char text[256];
    glob_t threads;
    long sum = 0;
    snprintf(text, sizeof text, "/proc/%d/task/*/status", process);
    EXPECT(glob(text, 0, NULL, &threads), 0);
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        FILE *status = fopen(threads.gl_pathv[i], "r");
        EXPECT_TRUE(status);
        while (fgets(text, sizeof text, status))
            if (!strncmp(text, "voluntary_ctxt_switches:", strlen("voluntary_ctxt_switches:")))
                sum += strtol(strchr(text, ':') + 1, NULL, 10);
        OK(fclose(status));
    }
    globfree(&threads);
    return sum;
}

/* A request wakes the thread that has its connection, and neither another nor the service thread. */
CASE(threads_with_an_epoll_set_each, OWN_PROCESSES)
{
    enum { REQUESTS = 2000 };
    pid_t server = start_server(serve_by_threads, listen_on_port(&port));
    connect_and_move(fds, CONNECTIONS);
    long before = count_sleeps(server);
    for (int i = 0; i < REQUESTS; i++)
        EXPECT_TRUE(echo(fds[i % CONNECTIONS]));
    EXPECT_RANGE(count_sleeps(server) - before, 0, REQUESTS * 3 / 2);
    end_server(server);
}

CASE(a_peer_dies_and_comes_back, OWN_PROCESSES)
{
    for (int life = 0; life < 3; life++) {
        pid_t server = start_server(serve_by_epoll, listen_on_port(&port));
        connect_and_move(fds, CONNECTIONS);
        end_server(server);
        for (int i = 0; i < CONNECTIONS; i++) {
            EXPECT(receive_byte(fds[i]), 0);
            OK(close(fds[i]));
        }
        AWAIT(!count_links());
    }
}

CASE(a_stopped_peer_holds_no_other_up, OWN_PROCESSES)
{
    enum { THIRD = CONNECTIONS / 3 };
    int stopped_port = 0;
    pid_t stopped = start_server(serve_by_epoll, listen_on_port(&stopped_port));
    port = stopped_port;
    connect_and_move(fds, THIRD);
    OK(kill(stopped, SIGSTOP));
    EXPECT(waitpid(stopped, NULL, WUNTRACED), stopped);
    for (int i = THIRD; i < 2 * THIRD; i++)
        fds[i] = connect_to_port(port);
    port = 0;
    pid_t other = start_server(serve_by_epoll, listen_on_port(&port));
    connect_and_move(fds + 2L * THIRD, THIRD);
    OK(kill(stopped, SIGCONT));
    echo_until_moved(fds, CONNECTIONS);
    end_server(stopped);
    end_server(other);
}
