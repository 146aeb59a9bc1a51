/* Plain TCP programs that check every byte. Each says "done" after its work, and stays until SIGTERM.
 *
 *   echo PORT                              serves any number of connections
 *   ask ADDRESS PORT CONNECTIONS ROUNDS    a word on each and back, a round; 0 rounds go on until SIGTERM;
 *                                          SIGUSR1 turns bulk on the first connection on and off
 *   steady ADDRESS PORT                    asks until SIGTERM, with pauses; after SIGUSR2 it says if an answer or a new
 *                                          socket is slow
 *   redial ADDRESS PORT CONNECTIONS ROUNDS one connection after another, each for so many words; with 0 connections
 *                                          until SIGTERM. After SIGUSR1 each has a block of bulk too
 *   bequeath ADDRESS PORT ROUNDS           asks on one connection, and says "idle"; at SIGTERM a child asks once more
 *   sink PORT SIZE COUNT read|poll|epoll   receives COUNT messages of SIZE bytes, and how it waits
 *   source ADDRESS PORT SIZE COUNT         sends them, and makes no call afterwards
 *   hasty-sink PORT SIZE COUNT HOW         as these two, but they fail if a call takes long. HOW says why it must not:
 *   hasty-source ADDRESS PORT SIZE COUNT HOW    `flag` is MSG_DONTWAIT, `mode` O_NONBLOCK, and `timeout` 50 ms
 *   greeted-source ADDRESS PORT SIZE COUNT as source, once hasty-sink has sent its one byte
 *   burst ADDRESS PORT COUNT               asks 1000 times, makes COUNT sends of a word, and stops itself
 *   paced ADDRESS PORT COUNT               as burst, but it says "idle" and awaits SIGTERM first, and no sends merge
 *   count PORT                             answers those 1000, and prints how many words have followed
 *   orphan ADDRESS PORT ROUNDS             asks, forks a child that only sleeps, and says "forked" */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static volatile sig_atomic_t stopping, has_bulk, is_timed;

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
    must(setsockopt(fd, SOL_SOCKET, SO_REUSEPORT, &(int){1}, sizeof(int)), "setsockopt");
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

static void ask_in_bulk(int fd)
{
    static size_t next, block[8192], answer[8192];
    for (size_t i = 0; i < sizeof block / sizeof *block; i++)
        block[i] = next++;
    send_all(fd, block, sizeof block);
    receive_all(fd, answer, sizeof answer, "read", -1);
    if (memcmp(block, answer, sizeof block) != 0)
        errx(1, "a wrong block");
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
        for (size_t i = 0, message; i < count; i++) {
            receive_all(fds[i], &message, sizeof message, "read", -1);
            if (message != round * count + i)
                errx(1, "a wrong answer on connection %zu in round %zu", i, round);
            if (has_bulk && i % 32 == 0)
                ask_in_bulk(fds[0]);
        }
    }
    free(fds);
}

static void ask_once(int fd, size_t message)
{
    size_t answer;
    send_all(fd, &message, sizeof message);
    receive_all(fd, &answer, sizeof answer, "read", -1);
    if (answer != message)
        errx(1, "a wrong answer");
}

static void redial(char **words)
{
    size_t count = number(words[2]), rounds = number(words[3]);
    for (size_t made = 0; count ? made < count : !stopping;) {
        int fd = connect_to(words[0], words[1]);
        for (size_t round = 0; round < rounds; round++)
            ask_once(fd, made * rounds + round);
        if (has_bulk)
            ask_in_bulk(fd);
        close(fd);
        if (++made % 100 == 0)
            warnx("%zu connections", made);
    }
}

static void share_with_children(char **words)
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

static void send_counting_words(int fd, char **words)
{
    size_t size = number(words[2]), next = 0, *message = malloc(size);
    for (size_t left = number(words[3]); left--;) {
        for (size_t i = 0; i < size / sizeof *message; i++)
            message[i] = next++;
        send_all(fd, message, size);
    }
    free(message);
}

static void source(char **words)
{
    send_counting_words(connect_to(words[0], words[1]), words);
}

/* Under `sdp` the greeting shows that the sink's direction has moved too. A stop before that would call the move off.
 */
static void greeted_source(char **words)
{
    int fd = connect_to(words[0], words[1]);
    receive_all(fd, &(char){0}, 1, "read", -1);
    send_counting_words(fd, words);
}

/* Returns the flags for each call. */
static int forbid_waiting(int fd, const char *how)
{
    struct timeval timeout = {0, 50000};
    if (!strcmp(how, "mode"))
        must(fcntl(fd, F_SETFL, O_NONBLOCK), "fcntl");
    if (!strcmp(how, "timeout")) {
        must(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout), "setsockopt");
        must(setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof timeout), "setsockopt");
    }
    return strcmp(how, "flag") ? 0 : MSG_DONTWAIT;
}

static double seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* A count, with EAGAIN as 0. A wait for a stopped peer would last a second. */
static size_t promptly(double began, long result, const char *what)
{
    if (result >= 0 || errno != EAGAIN)
        must(result, what);
    if (seconds() - began > 0.9)
        errx(1, "%s took %.2f s", what, seconds() - began);
    return result < 0 ? 0 : (size_t)result;
}

static void hasty_sink(char **words)
{
    size_t size = number(words[1]), next = 0, *message = malloc(size);
    int fd = (int)must(accept(accept_at(words[0]), NULL, NULL), "accept"), flags = forbid_waiting(fd, words[3]);
    send_all(fd, "!", 1);
    for (size_t left = number(words[2]); left--;) {
        for (size_t received = 0, part; received < size; received += part) {
            char *rest = (char *)message + received;
            int unread;
            long readable = must(poll(&(struct pollfd){fd, POLLIN, 0}, 1, 20), "poll");
            double began = seconds();
            promptly(began, ioctl(fd, FIONREAD, &unread), "FIONREAD");
            size_t peeked = promptly(began, recv(fd, rest, size - received, flags | MSG_PEEK), "a peek");
            part = promptly(began, recv(fd, rest, size - received, flags), "recv");
            if (readable && !(unread && peeked && part))
                errx(1, "poll reported bytes that are not there");
        }
        for (size_t i = 0; i < size / sizeof *message; i++)
            if (message[i] != next++)
                errx(1, "word %zu is wrong", next - 1);
    }
    free(message);
}

static void hasty_source(char **words)
{
    size_t size = number(words[2]), next = 0, *message = malloc(size);
    int fd = connect_to(words[0], words[1]), flags = forbid_waiting(fd, words[4]);
    for (size_t left = number(words[3]); left--;) {
        for (size_t i = 0; i < size / sizeof *message; i++)
            message[i] = next++;
        for (size_t sent = 0; sent < size;) {
            must(poll(&(struct pollfd){fd, POLLOUT, 0}, 1, 20), "poll");
            double began = seconds();
            sent += promptly(began, send(fd, (char *)message + sent, size - sent, flags), "send");
        }
    }
    free(message);
}

/* The pause lets the server sleep, and closing a socket takes the library's control lock. */
static void steady(char **words)
{
    int fd = connect_to(words[0], words[1]);
    bool says_if_slow = false;
    for (size_t round = 0; !stopping; round++) {
        if (is_timed && !says_if_slow) {
            says_if_slow = true;
            warnx("timing");
        }
        double began = seconds();
        ask_once(fd, round);
        close(connect_to(words[0], words[1]));
        if (says_if_slow && seconds() - began > 0.8)
            warnx("slow: %.2f s", seconds() - began);
        usleep(30000);
    }
}

enum { ROUNDS_BEFORE_BURST = 1000 };

static void burst(char **words)
{
    int fd = connect_to(words[0], words[1]);
    for (size_t round = 0; round < ROUNDS_BEFORE_BURST; round++)
        ask_once(fd, round);
    for (size_t message = 0, count = number(words[2]); message < count; message++)
        send_all(fd, &message, sizeof message);
    raise(SIGSTOP);
}

static void paced(char **words)
{
    int fd = connect_to(words[0], words[1]);
    for (size_t round = 0; round < ROUNDS_BEFORE_BURST; round++)
        ask_once(fd, round);
    warnx("idle");
    while (!stopping)
        sleep(1);
    stopping = 0;
    for (size_t message = 0, count = number(words[2]); message < count; message++) {
        send_all(fd, &message, sizeof message);
        usleep(1000);
    }
}

static void count_words(char **words)
{
    int fd = (int)must(accept(accept_at(words[0]), NULL, NULL), "accept");
    for (size_t received = 1, message; read(fd, &message, sizeof message) == sizeof message; received++) {
        if (received <= ROUNDS_BEFORE_BURST)
            send_all(fd, &message, sizeof message);
        else
            warnx("%zu words", received - ROUNDS_BEFORE_BURST);
    }
}

static void orphan(char **words)
{
    int fd = connect_to(words[0], words[1]);
    for (size_t left = number(words[2]); left; left--)
        ask_once(fd, left);
    long child = must(fork(), "fork");
    if (child)
        warnx("forked %ld", child);
    while (!stopping)
        sleep(1);
}

static void stop(int signal)
{
    (void)signal;
    stopping = 1;
}

static void toggle_bulk(int signal)
{
    (void)signal;
    has_bulk = !has_bulk;
}

static void begin_timing(int signal)
{
    (void)signal;
    is_timed = 1;
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        int words;
        void (*run)(char **words);
    } commands[] = {
        {"echo", 1, echo},
        {"ask", 4, ask},
        {"steady", 2, steady},
        {"redial", 4, redial},
        {"bequeath", 3, share_with_children},
        {"sink", 4, sink},
        {"source", 4, source},
        {"greeted-source", 4, greeted_source},
        {"hasty-sink", 4, hasty_sink},
        {"hasty-source", 5, hasty_source},
        {"burst", 3, burst},
        {"paced", 3, paced},
        {"count", 1, count_words},
        {"orphan", 3, orphan},
    };
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
    setlinebuf(stderr); /* or a line of the library's could land within one of ours */
    signal(SIGTERM, stop);
    signal(SIGUSR1, toggle_bulk);
    signal(SIGUSR2, begin_timing);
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
