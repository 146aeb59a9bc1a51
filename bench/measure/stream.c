/* One connection at a time, with blocking calls. */
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "bench/measure/measure.h"

enum { LEAST_READ = 64 * KIB, LARGEST_MESSAGE = 16 * MIB };

/* A connection's first bytes. */
struct order {
    uint32_t echo, size;
};

struct client {
    int fd;
    char *message;
};

/* A stream is all zeros but its last byte, which asks for the count. A shutdown would end the move. */
static void count_bytes(int fd, char *buffer, size_t size)
{
    uint64_t total = 0;
    for (ssize_t received; (received = recv(fd, buffer, size < LEAST_READ ? LEAST_READ : size, 0));) {
        check(received > 0, "recv");
        total += (uint64_t)received;
        if (buffer[received - 1]) {
            send_all(fd, &total, sizeof total);
            total = 0;
        }
    }
}

void serve(void)
{
    char *buffer = allocate(LARGEST_MESSAGE);
    int listener = listen_at_address();
    announce_listening();
    for (;;) {
        int fd = accept_client(listener);
        struct order order;
        check(receive_all(fd, &order, sizeof order) && order.size <= LARGEST_MESSAGE, "reading the order");
        if (order.echo)
            while (receive_all(fd, buffer, order.size))
                send_all(fd, buffer, order.size);
        else
            count_bytes(fd, buffer, order.size);
        close(fd);
    }
}

static struct client open_client(bool echo)
{
    struct client client = {connect_to_address(), allocate(options.size)};
    send_all(client.fd, &(struct order){echo, (uint32_t)options.size}, sizeof(struct order));
    return client;
}

int connect_for_echoes(void)
{
    struct client client = open_client(true);
    free(client.message);
    return client.fd;
}

static void round_trip(void *context)
{
    struct client *client = context;
    exchange(client->fd, client->message, options.size);
}

void time_ping_pong(const int *fds, size_t count, operation *trip, void *context)
{
    warm_up(fds, count, trip, context);
    struct counters before = read_counters(fds, count);
    size_t messages = 2 * time_operation(trip, context, 2);
    print_proof(fds, count, before, messages * options.size);
    print_result("messages", (double)messages);
}

void ping_pong(void)
{
    struct client client = open_client(true);
    time_ping_pong(&client.fd, 1, round_trip, &client);
    close(client.fd);
}

/* Apart from ping_pong, whose sorting of samples would count as CPU. */
void round_trips(void)
{
    struct client client = open_client(true);
    warm_up(&client.fd, 1, round_trip, &client);
    struct counters before = read_counters(&client.fd, 1);
    size_t trips = repeat_for(options.seconds, round_trip, &client);
    print_proof(&client.fd, 1, before, 2 * trips * options.size);
    print_result("requests", (double)trips);
    close(client.fd);
}

static void send_message(void *context)
{
    struct client *client = context;
    send_all(client->fd, client->message, options.size);
}

/* Returns once the server has read them all. */
static size_t send_messages(struct client *client, double seconds)
{
    size_t messages = repeat_for(seconds, send_message, client);
    uint64_t total = 0;
    send_all(client->fd, "\1", 1);
    check(receive_all(client->fd, &total, sizeof total) && total == messages * options.size + 1, "the server's count");
    return messages;
}

static void send_burst(void *client)
{
    send_messages(client, 0.001);
}

void stream(void)
{
    struct client client = open_client(false);
    warm_up(&client.fd, 1, send_burst, &client);
    struct counters before = read_counters(&client.fd, 1);
    double began = now();
    size_t messages = send_messages(&client, options.seconds);
    print_result("rate", (double)messages / (now() - began));
    print_proof(&client.fd, 1, before, messages * options.size);
    print_result("messages", (double)messages);
    close(client.fd);
}

/* The order travels with the first request, so that it adds no call at the client. */
static void short_connection(void *context)
{
    struct order *order = context;
    char *message = (char *)(order + 1);
    int fd = connect_to_address();
    send_all(fd, order, sizeof *order + options.size);
    check(receive_all(fd, message, options.size), "awaiting the echo");
    for (size_t i = 1; i < options.count; i++)
        exchange(fd, message, options.size);
    close(fd);
}

void connections(void)
{
    struct order *order = allocate(sizeof *order + options.size);
    *order = (struct order){true, (uint32_t)options.size};
    warm_up(NULL, 0, short_connection, order);
    struct counters before = read_counters(NULL, 0);
    double began = now();
    size_t count = repeat_for(options.seconds, short_connection, order);
    print_result("rate", (double)count / (now() - began));
    print_proof(NULL, 0, before, 2 * count * options.count * options.size);
    print_result("connections", (double)count);
    free(order);
}
