#include "cli/run/collector.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <inttypes.h>
#include <net/if.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/queue.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "cli/message.h"
#include "common/input/environment.h"
#include "sdp_core/base/clock.h"
#include "sdp_core/base/sys.h"
#include "sdp_core/connection/summary_link.h"

#define LAST_WAIT SECOND
#define HELLO_TIME (5 * SECOND)
enum { BATCH = 64, MOST_UNKNOWN_LINKS = 4096 };

struct link {
    int fd;
    bool is_known;           /* its hello had the secret */
    TAILQ_ENTRY(link) queue; /* until then */
    uint64_t deadline;
    size_t filled;
    union {
        struct summary_hello hello;
        struct summary_record record;
    };
    uint32_t *places; /* for each of its indices, 1 more than the entry's place in the collection */
    size_t place_count;
};

static int listener = -1, poller = -1;
static uint64_t greeting, secret;
static size_t known_links, unknown_links, most_unknown_links = MOST_UNKNOWN_LINKS;
static TAILQ_HEAD(, link) unknown = TAILQ_HEAD_INITIALIZER(unknown); /* the oldest first */
static struct collection collection;
static char **hosts;

static void list_addresses(FILE *text)
{
    struct ifaddrs *list = NULL;
    size_t count = 0;

    getifaddrs(&list);
    for (struct ifaddrs *item = list; item && count < MOST_SUMMARY_ADDRESSES; item = item->ifa_next) {
        const union address *address = (const void *)item->ifa_addr;
        char host[INET6_ADDRSTRLEN];
        int family =
            address && item->ifa_flags & IFF_UP && !(item->ifa_flags & IFF_LOOPBACK) ? address->any.sa_family : 0;
        if (family != AF_INET && (family != AF_INET6 || IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr)))
            continue;
        inet_ntop(family, family == AF_INET ? (const void *)&address->v4.sin_addr : &address->v6.sin6_addr, host,
                  sizeof host);
        fprintf(text, ",%s", host);
        count++;
    }
    if (!count)
        fputs(",127.0.0.1", text);
    freeifaddrs(list);
}

/* By raw calls, as this command may have the library itself. Listening without a bind takes a free port. */
static bool listen_anywhere(union address *own)
{
    enum { TYPE = SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK };

    listener = (int)SYS(socket, AF_INET6, TYPE);
    if (listener >= 0)
        sys_set_option(listener, IPPROTO_IPV6, IPV6_V6ONLY, false);
    else
        listener = (int)SYS(socket, AF_INET, TYPE);
    return !listen(listener, SOMAXCONN) && address_of_socket(own, listener);
}

void collector_open(void)
{
    char value[1024];
    union address own;
    FILE *text = fmemopen(value, sizeof value, "w");

    poller = epoll_create1(EPOLL_CLOEXEC);
    if (!text || getentropy(&greeting, sizeof greeting) || getentropy(&secret, sizeof secret) ||
        !listen_anywhere(&own) ||
        epoll_ctl(poller, EPOLL_CTL_ADD, listener, &(struct epoll_event){EPOLLIN | EPOLLET, {NULL}})) {
        complain("warning: the summary will cover only this host: %s", strerror(errno));
        return;
    }
    fprintf(text, "%" PRIx64 ",%" PRIx64 ",%u", greeting, secret, address_port(&own));
    list_addresses(text);
    fclose(text);
    setenv(SUMMARY_LINK_VARIABLE, value, true);
}

static void unqueue(struct link *link)
{
    TAILQ_REMOVE(&unknown, link, queue);
    unknown_links--;
}

static void drop(struct link *link)
{
    if (link->is_known)
        known_links--;
    else
        unqueue(link);
    close(link->fd);
    free(link->places);
    free(link);
}

static void note_host(const char *name)
{
    struct utsname own;

    uname(&own);
    bool is_new = strcmp(name, own.nodename) != 0;
    for (size_t i = 0; i < collection.hosts && is_new; i++)
        is_new = strcmp(name, hosts[i]) != 0;
    if (!is_new)
        return;
    hosts = (char **)grow_array((void *)hosts, collection.hosts, sizeof *hosts);
    hosts[collection.hosts++] = format_text("%s", name);
}

static bool take_hello(struct link *link)
{
    if (link->hello.secret != secret)
        return false;
    if (strncmp(link->hello.release, SDP_VERSION, sizeof link->hello.release) != 0) {
        collection.other_releases++;
        return false;
    }
    link->hello.host[sizeof link->hello.host - 1] = '\0';
    note_host(link->hello.host);
    unqueue(link);
    known_links++;
    return link->is_known = true;
}

static bool take_record(struct link *link)
{
    uint64_t index = link->record.index;

    if (index >= SUMMARY_CAPACITY)
        return false;
    for (; link->place_count <= index; link->places[link->place_count++] = 0)
        link->places = grow_array(link->places, link->place_count, sizeof *link->places);
    if (!link->places[index]) {
        collection.entries = grow_array(collection.entries, collection.count, sizeof *collection.entries);
        link->places[index] = (uint32_t)++collection.count;
    }
    collection.entries[link->places[index] - 1] = link->record.entry;
    return true;
}

/* False if the link is to be dropped. */
static bool read_from(struct link *link)
{
    size_t size = link->is_known ? sizeof link->record : sizeof link->hello;
    ssize_t count = read(link->fd, (char *)&link->hello + link->filled, size - link->filled);

    if (count < 0 ? errno == EAGAIN : count && (link->filled += (size_t)count) < size)
        return true;
    link->filled = 0;
    return count > 0 && (link->is_known ? take_record(link) : take_hello(link));
}

/* Anyone can connect, and must not use up the descriptors by saying nothing. A hello that has come still counts. */
static void drop_silent_links(void)
{
    for (struct link *oldest;
         (oldest = TAILQ_FIRST(&unknown)) && (unknown_links > most_unknown_links || oldest->deadline <= clock_now());)
        if (!read_from(oldest) || !oldest->is_known)
            drop(oldest);
}

/* The listener is edge-triggered, since it stays readable while descriptors are short. */
static void admit(void)
{
    for (int i = 0; i < BATCH; i++) {
        drop_silent_links();
        int fd = (int)SYS(accept4, listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (fd < 0)
            return;
        struct link *link = grow_array(NULL, 0, sizeof *link);
        *link = (struct link){.fd = fd, .deadline = clock_now() + HELLO_TIME};
        TAILQ_INSERT_TAIL(&unknown, link, queue);
        unknown_links++;
        send(fd, &greeting, sizeof greeting, MSG_NOSIGNAL);
        epoll_ctl(poller, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {link}});
    }
    epoll_ctl(poller, EPOLL_CTL_MOD, listener, &(struct epoll_event){EPOLLIN | EPOLLET, {NULL}}); /* a new edge */
}

static void serve(int timeout)
{
    struct epoll_event events[BATCH];

    for (int i = 0, count = epoll_wait(poller, events, BATCH, timeout); i < count; i++)
        if (events[i].data.ptr && !read_from(events[i].data.ptr))
            drop(events[i].data.ptr);
    admit(); /* last, as it drops links; and always, as a descriptor may have come free */
}

static int until_next_deadline(void)
{
    const struct link *oldest = TAILQ_FIRST(&unknown);

    return oldest ? clock_milliseconds(clock_left(oldest->deadline, clock_now())) : -1;
}

void collector_serve_until(int fd)
{
    struct pollfd entries[] = {{fd, POLLIN, 0}, {poller, POLLIN, 0}};
    struct rlimit limit;

    /* There is a link for each rank. The command has been started, and keeps its own limit. */
    if (!getrlimit(RLIMIT_NOFILE, &limit)) {
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
        most_unknown_links = least(limit.rlim_max / 2, MOST_UNKNOWN_LINKS);
    }
    while (poll(entries, COUNT_OF(entries), until_next_deadline()) >= 0 && !entries[0].revents)
        serve(0);
}

struct collection collector_finish(void)
{
    uint64_t deadline = clock_now() + LAST_WAIT;

    do
        serve(known_links ? clock_milliseconds(clock_left(deadline, clock_now())) : 0);
    while ((known_links || sys_poll_now(poller, POLLIN)) && clock_now() < deadline);
    return collection;
}
