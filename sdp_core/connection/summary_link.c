#include "sdp_core/connection/summary_link.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "common/input/environment.h"
#include "common/log/log.h"
#include "sdp_core/base/clock.h"
#include "sdp_core/base/own_fd.h"
#include "sdp_core/base/sys.h"

#define PATIENCE (2 * SECOND)

static int link_fd = -1;

static int dial(const char *text, size_t length, uint16_t port)
{
    char host[INET6_ADDRSTRLEN];
    union address address = {.v4 = {AF_INET, htons(port), {0}, {0}}};
    snprintf(host, sizeof host, "%.*s", (int)length, text);
    if (!inet_pton(AF_INET, host, &address.v4.sin_addr)) {
        address.any.sa_family = AF_INET6;
        if (!inet_pton(AF_INET6, host, &address.v6.sin6_addr))
            return -1;
    }
    long fd = SYS(socket, address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd >= 0)
        SYS(connect, fd, &address, address_size(&address)); /* a failure shows in the poll */
    return (int)fd;
}

static bool await_any(struct pollfd *entries, size_t count, uint64_t deadline)
{
    long result;
    do {
        struct timespec left = clock_timespec(clock_left(deadline, clock_now()));
        result = SYS(ppoll, entries, count, &left);
    } while (result == -EINTR);
    return result > 0;
}

/* The first that gives the greeting, or -1. Closes all the others. */
static int first_to_greet(struct pollfd *entries, size_t count, uint64_t greeting)
{
    int found = -1;
    size_t open = 0;
    for (size_t i = 0; i < count; i++)
        open += entries[i].fd >= 0;
    for (uint64_t deadline = clock_now() + PATIENCE; found < 0 && open && await_any(entries, count, deadline);) {
        struct pollfd *entry = entries;
        uint64_t heard = 0;
        while (!entry->revents)
            entry++;
        if (SYS(read, entry->fd, &heard, sizeof heard) == sizeof heard && heard == greeting)
            found = entry->fd;
        else
            SYS(close, entry->fd);
        entry->fd = -1;
        open--;
    }
    for (size_t i = 0; i < count; i++)
        if (entries[i].fd >= 0)
            SYS(close, entries[i].fd);
    return found;
}

static void give_up(void)
{
    SYS(shutdown, link_fd, SHUT_RDWR); /* for our forked relatives too */
    own_fd_close(&link_fd);
}

static void send_or_give_up(const void *bytes, size_t size)
{
    if (SYS(sendto, link_fd, bytes, size, MSG_NOSIGNAL) != (long)size)
        give_up();
}

bool summary_link_open(void)
{
    struct pollfd entries[MOST_SUMMARY_ADDRESSES];
    struct summary_hello hello = {.release = SDP_VERSION};
    struct utsname names = {0};
    unsigned long greeting = 0, port = 0;
    size_t count = 0;
    char *at = (char *)environment_get(SUMMARY_LINK_VARIABLE);
    if (!at)
        return false;
    greeting = strtoul(at, &at, 16);
    hello.secret = *at ? strtoul(at + 1, &at, 16) : 0;
    port = *at ? strtoul(at + 1, &at, 10) : 0;
    for (; *at && count < COUNT_OF(entries); at += 1 + strcspn(at + 1, ","))
        entries[count++] = (struct pollfd){dial(at + 1, strcspn(at + 1, ","), (uint16_t)port), POLLIN, 0};
    if (!own_fd_adopt(&link_fd, first_to_greet(entries, count, greeting))) {
        log_line(LOG_AT_ERROR, "left out of the job's summary: `sdp run` does not answer on TCP port %lu", port);
        return false;
    }
    own_fd_keep_in_children(link_fd);
    SYS(uname, &names);
    memcpy(hello.host, names.nodename, sizeof names.nodename);
    send_or_give_up(&hello, sizeof hello);
    return true;
}

bool summary_link_has_room(bool may_wait)
{
    if (link_fd < 0)
        return false;
    if (await_any(&(struct pollfd){link_fd, POLLOUT, 0}, 1, clock_now() + (may_wait ? PATIENCE : 0)))
        return true;
    if (may_wait) {
        log_line(LOG_AT_ERROR, "partly left out of the job's summary: `sdp run` has stopped reading");
        give_up();
    }
    return false;
}

void summary_link_send(const struct summary_record *record)
{
    send_or_give_up(record, sizeof *record);
}

void summary_link_close(void)
{
    own_fd_close(&link_fd);
}
