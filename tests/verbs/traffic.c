/* Plain TCP programs that check every byte. Each says "done" after its work, and stays until SIGTERM.
 *
 *   echo PORT                              serves any number of connections
 *   ask ADDRESS PORT CONNECTIONS ROUNDS    a word on each and back, a round; 0 rounds go on until SIGTERM
 *   bequeath ADDRESS PORT ROUNDS           asks on one connection, and says "idle"; at SIGTERM a child asks once more
 *   sink PORT SIZE COUNT read|poll|epoll   receives COUNT messages of SIZE bytes, and how it waits
 *   source ADDRESS PORT SIZE COUNT         sends them, and makes no call afterwards */
#include <arpa/inet.h>
#include <err.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile sig_atomic_t stopping;

static long must(long result, const char *what)
{
    if (result < 0)
        err(1, "%s", what);
    return result;
}

static size_t number(const char *text)
{
    return strtoul(text, NULL, 10);
}

static int accept_at(const char *port)
{
    struct sockaddr_in address = {AF_INET, htons((uint16_t)number(port)), {INADDR_ANY}, {0}};
    int fd = (int)must(socket(AF_INET, SOCK_STREAM, 0), "socket");
    must(bind(fd, (struct sockaddr *)&address, sizeof address), "bind");
    must(listen(fd, SOMAXCONN), "listen");
    return fd;
}

static int connect_to(const char *host, const char *port)
{
    struct sockaddr_in address = {AF_INET, htons((uint16_t)number(port)), {inet_addr(host)}, {0}};
    int fd = (int)must(socket(AF_INET, SOCK_STREAM, 0), "socket");
    must(connect(fd, (struct sockaddr *)&address, sizeof address), "connect");
    return fd;
}

static void watch(int set, int fd)
{
    must(epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN, {.fd = fd}}), "epoll_ctl");
}

static void send_all(int fd, const void *bytes, size_t count)
{
    for (size_t sent = 0; sent < count;)
        sent += (size_t)must(write(fd, (const char *)bytes + sent, count - sent), "write");
}

/* `wait` is read, poll or epoll. */
static void receive_all(int fd, void *bytes, size_t count, const char *wait, int set)
{
    for (size_t received = 0; received < count;) {
        if (!strcmp(wait, "poll"))
            must(poll(&(struct pollfd){fd, POLLIN, 0}, 1, -1), "poll");
        if (!strcmp(wait, "epoll"))
            must(epoll_wait(set, &(struct epoll_event){0}, 1, -1), "epoll_wait");
        long part = must(recv(fd, (char *)bytes + received, count - received, *wait == 'r' ? 0 : MSG_DONTWAIT), "recv");
        if (!part)
            errx(1, "early end of file");
        received += (size_t)part;
    }
}

static void echo(char **words)
{
    int listener = accept_at(words[0]), set = (int)must(epoll_create1(0), "epoll_create1");
    watch(set, listener);
    while (!stopping) {
        struct epoll_event events[64];
        for (int i = 0, count = epoll_wait(set, events, 64, -1); i < count; i++) {
            char bytes[4096];
            int fd = events[i].data.fd;
            long size = fd == listener ? 0 : must(read(fd, bytes, sizeof bytes), "read");
            if (fd == listener)
                watch(set, (int)must(accept(listener, NULL, NULL), "accept"));
            else if (size)
                send_all(fd, bytes, (size_t)size);
            else
                close(fd);
        }
    }
}

static void ask(char **words)
{
    size_t count = number(words[2]), rounds = number(words[3]);
    int *fds = calloc(count, sizeof *fds);
    for (size_t i = 0; i < count; i++)
        fds[i] = connect_to(words[0], words[1]);
    for (size_t round = 0; rounds ? round < rounds : !stopping; round++) {
        for (size_t i = 0; i < count; i++)
            send_all(fds[i], &(size_t){round * count + i}, sizeof(size_t));
        for (size_t i = 0, word; i < count; i++) {
            receive_all(fds[i], &word, sizeof word, "read", -1);
            if (word != round * count + i)
                errx(1, "a wrong answer on connection %zu in round %zu", i, round);
        }
    }
    free(fds);
}

static void ask_once(int fd, size_t word)
{
    size_t answer;
    send_all(fd, &word, sizeof word);
    receive_all(fd, &answer, sizeof answer, "read", -1);
    if (answer != word)
        errx(1, "a wrong answer");
}

static void bequeath(char **words)
{
    int fd = connect_to(words[0], words[1]), status = 0;
    for (size_t left = number(words[2]); left; left--)
        ask_once(fd, left);
    warnx("idle");
    while (!stopping)
        sleep(1);
    if (!must(fork(), "fork")) {
        ask_once(fd, 0);
        _exit(0);
    }
    must(wait(&status), "wait");
    if (status)
        errx(1, "the child failed");
}

static void sink(char **words)
{
    size_t size = number(words[1]), next = 0, *message = malloc(size);
    int fd = (int)must(accept(accept_at(words[0]), NULL, NULL), "accept"), set = epoll_create1(0);
    if (!strcmp(words[3], "epoll"))
        watch(set, fd);
    for (size_t left = number(words[2]); left--;) {
        receive_all(fd, message, size, words[3], set);
        for (size_t i = 0; i < size / sizeof *message; i++)
            if (message[i] != next++)
                errx(1, "word %zu is wrong", next - 1);
    }
    free(message);
}

static void source(char **words)
{
    size_t size = number(words[2]), next = 0, *message = malloc(size);
    int fd = connect_to(words[0], words[1]);
    for (size_t left = number(words[3]); left--;) {
        for (size_t i = 0; i < size / sizeof *message; i++)
            message[i] = next++;
        send_all(fd, message, size);
    }
    free(message);
}

static void stop(int signal)
{
    (void)signal;
    stopping = 1;
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        int words;
        void (*run)(char **words);
    } commands[] = {
        {"echo", 1, echo}, {"ask", 4, ask}, {"bequeath", 3, bequeath}, {"sink", 4, sink}, {"source", 4, source}};
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    signal(SIGTERM, stop);
    for (size_t i = 0; i < sizeof commands / sizeof *commands; i++) {
        if (argc != commands[i].words + 2 || strcmp(argv[1], commands[i].name) != 0)
            continue;
        commands[i].run(argv + 2);
        warnx("done");
        while (!stopping)
            sleep(1);
        return 0;
    }
    errx(2, "see the head of tests/verbs/traffic.c");
}
