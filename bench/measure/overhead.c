/* What the library adds to one call, and to starting a process. */
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/measure/measure.h"

static char message[SMALL];

/* callgrind counts inside these. Each is one jump, and is called by pointer so that it keeps its name. */
static ssize_t counted_send(int fd, const void *bytes, size_t count, int flags)
{
    return send(fd, bytes, count, flags);
}

static ssize_t counted_recv(int fd, void *bytes, size_t count, int flags)
{
    return recv(fd, bytes, count, flags);
}

static ssize_t counted_write(int fd, const void *bytes, size_t count)
{
    return write(fd, bytes, count);
}

static volatile const struct {
    __typeof__(counted_send) *send;
    __typeof__(counted_recv) *recv;
    __typeof__(counted_write) *write;
} counted = {counted_send, counted_recv, counted_write};

static void pass_both_ways(void *context)
{
    const int *fds = context;
    for (int i = 0; i < 2; i++) {
        send_all(fds[i], message, SMALL);
        check(receive_all(fds[!i], message, SMALL), "recv");
    }
    usleep(1000); /* valgrind runs one thread at a time, and the library's needs a turn */
}

void calls(void)
{
    int listener = listen_at_address(), fds[2], other = open("/dev/null", O_WRONLY);
    fds[0] = connect_to_address();
    fds[1] = accept_client(listener);
    warm_up(fds, 2, pass_both_ways, fds);
    struct counters before = read_counters(fds, 1);
    for (size_t i = 0; i < options.count; i++)
        check(counted.send(fds[0], message, SMALL, 0) == SMALL && counted.recv(fds[1], message, SMALL, 0) == SMALL &&
                  counted.write(other, message, SMALL) == SMALL,
              "a counted call");
    print_proof(fds, 1, before, options.count * SMALL);
}

static void exchange_and_pause(void *fd)
{
    exchange(*(int *)fd, message, SMALL);
    usleep(1000);
}

void remote_calls(void)
{
    enum { ECHO_MICROSECONDS = 20000 };
    int fd = connect_for_echoes();
    warm_up(&fd, 1, exchange_and_pause, &fd);
    struct counters before = read_counters(&fd, 1);
    for (size_t i = 0; i < options.count; i++) {
        check(counted.send(fd, message, SMALL, 0) == SMALL, "send");
        usleep(ECHO_MICROSECONDS); /* so that no waiting is counted */
        check(counted.recv(fd, message, SMALL, 0) == SMALL, "recv");
    }
    print_proof(&fd, 1, before, 2 * options.count * SMALL);
}

static void run_true(void *environment)
{
    pid_t child;
    int status = 0;
    check(!posix_spawn(&child, "/bin/true", NULL, NULL, (char *[]){"true", NULL}, environment) &&
              waitpid(child, &status, 0) == child && !status,
          "running true");
}

void start_process(void)
{
    char *environment[2] = {NULL};
    check(options.library && !access(options.library, R_OK), "finding the library");
    check(asprintf(environment, "LD_PRELOAD=%s", options.library) > 0, "allocating");
    warm_up(NULL, 0, run_true, environment);
    time_operation(run_true, environment, 1);
}
