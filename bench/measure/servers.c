/* Clients for real servers that speak text. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "bench/measure/measure.h"

enum { EVENTS = 64, LONGEST_REPLY = 16 * KIB };

struct group {
    int *fds, epoll;
    size_t replies, payload;
    pthread_t thread;
    char reply[LONGEST_REPLY];
};

static void send_request(struct group *group, int fd, const char *request)
{
    send_all(fd, request, strlen(request));
    group->payload += strlen(request);
}

static void receive_reply(struct group *group, int fd, const char *ending)
{
    size_t size = 0, ending_size = strlen(ending);
    do {
        ssize_t received = recv(fd, group->reply + size, LONGEST_REPLY - 1 - size, 0);
        check(received > 0, "awaiting the reply");
        size += (size_t)received;
    } while (size < ending_size || memcmp(group->reply + size - ending_size, ending, ending_size) != 0);
    group->reply[size] = '\0';
    group->payload += size;
    group->replies++;
}

static void ask_on_all(void *context)
{
    struct group *group = context;
    for (size_t i = 0; i < options.count; i++)
        send_request(group, group->fds[i], options.request);
    for (size_t i = 0; i < options.count; i++)
        receive_reply(group, group->fds[i], options.reply);
}

static void open_group(struct group *group, int *fds)
{
    check(options.request && options.reply && options.count, "reading -q, -r and -n");
    group->fds = fds;
    group->epoll = -1;
    for (size_t i = 0; i < options.count; i++) {
        fds[i] = connect_to_address();
        group->epoll = watch_for_input(group->epoll, fds[i]);
    }
    warm_up(fds, options.count, ask_on_all, group);
    group->replies = group->payload = 0;
}

/* One request is always out on each connection. */
static void *keep_asking(void *context)
{
    struct group *group = context;
    double deadline = now() + options.seconds;
    for (size_t i = 0; i < options.count; i++)
        send_request(group, group->fds[i], options.request);
    for (size_t waiting = options.count; waiting;) {
        struct epoll_event events[EVENTS];
        bool more = now() < deadline;
        for (int count = epoll_wait(group->epoll, events, EVENTS, -1); count-- > 0;) {
            receive_reply(group, events[count].data.fd, options.reply);
            if (more)
                send_request(group, events[count].data.fd, options.request);
            else
                waiting--;
        }
    }
    return NULL;
}

void requests(void)
{
    size_t total = options.threads * options.count, replies = 0, payload = 0;
    struct group *groups = allocate(options.threads * sizeof *groups);
    int *fds = allocate(total * sizeof *fds);
    for (size_t i = 0; i < options.threads; i++)
        open_group(&groups[i], fds + i * options.count);
    struct counters before = read_counters(fds, total);
    double began = now();
    for (size_t i = 1; i < options.threads; i++)
        check(!pthread_create(&groups[i].thread, NULL, keep_asking, &groups[i]), "starting a thread");
    keep_asking(groups);
    for (size_t i = 0; i < options.threads; i++) {
        check(!i || !pthread_join(groups[i].thread, NULL), "joining a thread");
        replies += groups[i].replies;
        payload += groups[i].payload;
    }
    print_result("rate", (double)replies / (now() - began));
    print_proof(fds, total, before, payload);
    print_result("requests", (double)replies);
}

static double redis_figure(struct group *group, const char *name)
{
    send_request(group, group->fds[0], "INFO persistence stats\r\n");
    receive_reply(group, group->fds[0], "\r\n\r\n");
    const char *found = strstr(group->reply, name);
    check(found, name);
    return found ? strtod(found + strlen(name), NULL) : 0;
}

void redis_fork(void)
{
    static struct group group;
    int *fds = allocate(options.count * sizeof *fds);
    uint64_t *on_tcp = allocate(options.count * sizeof *on_tcp);
    options.request = "PING\r\n";
    options.reply = "+PONG\r\n";
    open_group(&group, fds);
    struct counters before = read_counters(fds, options.count);
    for (size_t i = 0; i < options.count; i++)
        on_tcp[i] = tcp_bytes(&fds[i], 1);

    send_request(&group, fds[0], "BGSAVE\r\n");
    receive_reply(&group, fds[0], "started\r\n");
    do {
        ask_on_all(&group);
        usleep(100 * 1000);
    } while (redis_figure(&group, "rdb_bgsave_in_progress:") > 0);
    ask_on_all(&group);

    size_t used_tcp = 0;
    for (size_t i = 0; i < options.count; i++)
        used_tcp += tcp_bytes(&fds[i], 1) != on_tcp[i];
    print_result("fork_ms", redis_figure(&group, "latest_fork_usec:") / 1000);
    print_result("used_tcp", (double)used_tcp);
    print_proof(fds, options.count, before, group.payload);
}
