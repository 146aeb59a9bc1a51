/* Round trips that leave time to sleep: a server that waits in epoll, and a client that blocks. */
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

#include "bench/measure/measure.h"

struct client {
    int out, in;
    char *message;
    double next;
};

static void await_input(int epoll)
{
    check(epoll_wait(epoll, &(struct epoll_event){0}, 1, -1) == 1, "epoll_wait");
}

static void compute(void)
{
    for (double until = options.work_us > 0 ? now() + options.work_us * 1e-6 : 0; until > 0 && now() < until;)
        continue;
}

void epoll_serve(void)
{
    char *message = allocate(options.size);
    int listener = listen_at_address();
    announce_listening();
    int fd = accept_client(listener), epoll = watch_for_input(-1, fd);
    while (await_input(epoll), receive_all(fd, message, options.size)) {
        compute();
        send_all(fd, message, options.size);
    }
}

/* A client that has fallen behind does not catch up: that would be a burst. */
static void await_turn(struct client *client)
{
    if (options.period_us <= 0)
        return;
    double time = now();
    client->next = (client->next > time - options.period_us * 1e-6 ? client->next : time) + options.period_us * 1e-6;
    time_t seconds = (time_t)client->next;
    struct timespec until = {seconds, (long)((client->next - (double)seconds) * 1e9)};
    check(!clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL), "sleeping");
}

static void socket_trip(void *context)
{
    struct client *client = context;
    await_turn(client);
    exchange(client->out, client->message, options.size);
}

static void eventfd_trip(void *context)
{
    struct client *client = context;
    await_turn(client);
    check(!eventfd_write(client->out, 1) && !eventfd_read(client->in, &(eventfd_t){0}), "a trip by eventfd");
}

static void time_trips(struct client *client, operation *trip)
{
    warm_up(&client->out, 1, trip, client);
    struct counters before = read_counters(&client->out, 1);
    double began = now();
    size_t trips = repeat_for(options.seconds, trip, client);
    print_result("trip_us", (now() - began) * 1e6 / (double)trips);
    print_proof(&client->out, 1, before, 2 * trips * options.size);
    print_result("requests", (double)trips);
}

void paced(void)
{
    struct client client = {.out = connect_to_address(), .message = allocate(options.size)};
    time_trips(&client, socket_trip);
    free(client.message);
}

void eventfd_trips(void)
{
    struct client client = {.out = eventfd(0, 0), .in = eventfd(0, 0)};
    check(client.out >= 0 && client.in >= 0, "eventfd");
    if ((options.server_pid = fork_server())) {
        time_trips(&client, eventfd_trip);
        return;
    }
    for (int epoll = watch_for_input(-1, client.out);;) {
        await_input(epoll);
        check(!eventfd_read(client.out, &(eventfd_t){0}), "reading an eventfd");
        compute();
        check(!eventfd_write(client.in, 1), "writing an eventfd");
    }
}
