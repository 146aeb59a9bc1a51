/* The client's end. Each check has a process and a connection of its own, and prints one line for the report. */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/message.h"
#include "cli/remedy.h"
#include "cli/selftest/selftest.h"
#include "cli/words.h"
#include "sdp_core/base/clock.h"
#include "sdp_core/base/sys.h"
#include "sdp_core/base/tcp.h"

#define MEASURE_TIME (500 * MILLISECOND)
enum { KIB = 1 << 10, MIB = 1 << 20, HANDED_OVER = 20 * KIB + 1, MOST_MEASURED = 1 << 30, EXCHANGES_A_LOOK = 20 };

static bool is_on_tcp;

static void require(bool condition, const char *failure)
{
    if (condition)
        return;
    printf("FAILED: %s\n", failure);
    exit(TRIAL_FAILED);
}

static void give_order(int fd, enum order_kind kind, uint32_t total, uint32_t call_size)
{
    struct order order = {ORDER_MAGIC, kind, total, call_size};
    require(send_all(fd, &order, sizeof order), "the connection was lost");
}

/* Returns what the listener's kernel has received. */
static uint64_t await_answer(int fd)
{
    struct answer answer;
    require(receive_all(fd, &answer, sizeof answer), "the connection was lost");
    require(answer.magic == ORDER_MAGIC, "bytes were added or lost");
    require(answer.is_exact, "the listener got wrong bytes, or too few");
    return answer.tcp_received;
}

static void exchange(int fd)
{
    give_order(fd, ORDER_ANSWER, 0, 0);
    await_answer(fd);
}

static void exchange_briefly(int fd)
{
    for (unsigned i = 0; i < EXCHANGES_A_LOOK; i++)
        exchange(fd);
}

/* By the two kernels' counts. */
static uint64_t bytes_by_tcp(int fd)
{
    give_order(fd, ORDER_DISCARD, 0, 0);
    return await_answer(fd) + tcp_received(fd);
}

static void require_off_tcp(int fd, uint64_t before, uint64_t payload)
{
    uint64_t by_tcp = bytes_by_tcp(fd) - before;
    if (is_on_tcp || by_tcp <= payload / 10)
        return;
    struct status_connection seen = trial_look_at(fd, ROLE_CLIENT);
    require(false, format_text("%s of the bytes went by TCP%s%s", share_word(by_tcp, payload).text,
                               *seen.reason ? ": " : "", *seen.reason ? NAME_WORD(seen.reason) : ""));
}

static void say_where(int fd, const struct check *check)
{
    (void)check;
    int number = adapter_number(trial_look_at(fd, ROLE_CLIENT).device);
    if (number < 0)
        puts("ok");
    else
        printf("ok, on the client's adapter %d\n", number);
}

static void send_and_receive(int fd, uint32_t total, uint32_t call_size)
{
    uint64_t before = bytes_by_tcp(fd);
    give_order(fd, ORDER_TAKE, total, call_size);
    bool is_sent = pattern_send(fd, total, call_size);
    await_answer(fd);
    require(is_sent, "the connection was lost");
    give_order(fd, ORDER_GIVE, total, call_size);
    require(pattern_receive(fd, total, call_size), "the client got wrong bytes, or too few");
    await_answer(fd);
    require_off_tcp(fd, before, 2 * (uint64_t)total);
}

static void stream(int fd, const struct check *check)
{
    send_and_receive(fd, check->size ? 20000 * check->size : 8 * MIB, check->size);
    puts("ok");
}

static void both_ways(int fd, const struct check *check)
{
    const uint32_t total = 8 * MIB;
    uint64_t before = bytes_by_tcp(fd);
    char *bytes = call_buffer();
    give_order(fd, ORDER_ECHO, total, check->size);
    for (size_t sent = 0, received = 0; received < total;) {
        struct pollfd wanted = {fd, sent < total ? POLLIN | POLLOUT : POLLIN, 0};
        poll(&wanted, 1, -1);
        size_t size = wanted.revents & POLLOUT ? least(check->size, total - sent) : 0;
        pattern_fill(bytes, sent, size);
        ssize_t count = size ? send(fd, bytes, size, MSG_DONTWAIT | MSG_NOSIGNAL) : 0;
        sent += count > 0 ? (size_t)count : 0;
        count = recv(fd, bytes, least(MIB, total - received), MSG_DONTWAIT);
        if (count < 0 && errno == EAGAIN)
            continue;
        require(count > 0 && pattern_matches(bytes, received, (size_t)count), "the client got wrong bytes, or too few");
        received += (size_t)count;
    }
    await_answer(fd);
    require_off_tcp(fd, before, 2 * (uint64_t)total);
    puts("ok");
}

static void zero_copy(int fd, const struct check *check)
{
    send_and_receive(fd, 12 * check->size, check->size);
    struct traffic moved = trial_look_at(fd, ROLE_CLIENT).moved;
    /* It is off on old kernels, or where too little memory may be locked. */
    printf(moved.zero_copied ? "ok, %s uncopied\n" : "not used: %s uncopied\n",
           share_word(moved.zero_copied, moved.sent).text);
}

/* A hand-over begins with bytes in the ring, which must come again by TCP. */
static void load_ring(int fd)
{
    uint64_t before = tcp_received(fd);
    int unread = 0;
    give_order(fd, ORDER_GIVE, HANDED_OVER, 0);
    while (!ioctl(fd, FIONREAD, &unread) && unread < HANDED_OVER)
        require(poll(&(struct pollfd){fd, POLLRDHUP, 0}, 1, 1) <= 0, "the connection was lost");
    require(tcp_received(fd) - before < HANDED_OVER, "the bytes came by TCP");
}

static void go_on_after_hand_over(int fd, bool was_exact)
{
    require(was_exact, "the new reader got wrong bytes, or too few");
    await_answer(fd);
    exchange(fd);
    puts("ok");
}

int check_read_standard_input(void)
{
    alarm(PATIENCE_SECONDS);
    return pattern_receive(STDIN_FILENO, HANDED_OVER, 0) ? EXIT_SUCCESS : EXIT_FAILURE;
}

static void hand_to_child(int fd, bool executes)
{
    int status = 0;
    load_ring(fd);
    pid_t child = fork();
    if (!child) {
        dup2(fd, STDIN_FILENO);
        if (executes && !unsetenv("LD_PRELOAD"))
            execl("/proc/self/exe", "sdp", "selftest", "--as", READER_LABEL, NULL);
        _exit(executes ? EXIT_FAILURE : check_read_standard_input());
    }
    require(child > 0 && waitpid(child, &status, 0) > 0, "no child could be started");
    go_on_after_hand_over(fd, !status);
}

static void by_fork(int fd, const struct check *check)
{
    (void)check;
    hand_to_child(fd, false);
}

static void by_exec(int fd, const struct check *check)
{
    (void)check;
    hand_to_child(fd, true);
}

static void by_fdopen(int fd, const struct check *check)
{
    (void)check;
    load_ring(fd);
    FILE *file = fdopen(fd, "r");
    require(file && !setvbuf(file, NULL, _IONBF, 0), "fdopen failed");
    go_on_after_hand_over(fd,
                          fread(call_buffer(), HANDED_OVER, 1, file) && pattern_matches(call_buffer(), 0, HANDED_OVER));
}

static void shut_down(int fd, const struct check *check)
{
    give_order(fd, ORDER_TAKE, check->size, 0);
    require(pattern_send(fd, check->size, 0) && !shutdown(fd, SHUT_WR), "the connection was lost");
    await_answer(fd);
    require(!recv(fd, call_buffer(), 1, 0), "there was no end of file");
    puts("ok");
}

static int compare_times(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) - (*(const uint64_t *)a < *(const uint64_t *)b);
}

static void latency(int fd, const struct check *check)
{
    (void)check;
    static uint64_t times[100000];
    size_t count = 0;
    uint64_t before = bytes_by_tcp(fd);
    for (uint64_t now = clock_now(), end = now + MEASURE_TIME; now < end && count < COUNT_OF(times); count++) {
        exchange(fd);
        times[count] = clock_now() - now;
        now += times[count];
    }
    require_off_tcp(fd, before, count * (sizeof(struct order) + sizeof(struct answer)));
    qsort(times, count, sizeof *times, compare_times);
    uint64_t median = times[count / 2], high = times[count * 99 / 100];
    printf("%.2f us, 99th percentile %.2f us\n", (double)median / MICROSECOND, (double)high / MICROSECOND);
}

/* Each round has twice the bytes of the last, and only the longest counts. */
static void bandwidth(int fd, const struct check *check)
{
    uint64_t before = bytes_by_tcp(fd), time = 0;
    uint32_t total = check->size;
    pattern_fill(call_buffer(), 0, check->size);
    while (time < MEASURE_TIME / 2 && total < MOST_MEASURED) {
        uint64_t began = clock_now();
        total *= 2;
        give_order(fd, ORDER_DISCARD, total, check->size);
        for (uint32_t sent = 0; sent < total; sent += check->size)
            require(send_all(fd, call_buffer(), check->size), "the connection was lost");
        await_answer(fd);
        time = clock_now() - began;
    }
    require_off_tcp(fd, before, total);
    printf("%.0f MB/s\n", (double)total * 1e3 / (double)time);
}

enum { ON_FAST = ON_SHM | ON_VERBS, ON_ALL = ON_TCP | ON_FAST };

const struct check checks[] = {
    {"move", ON_FAST, "auto", say_where, 0},
    {"sends of all sizes", ON_FAST, "auto", stream, 0},
    {"sends of 8 bytes", ON_FAST, "auto", stream, 8},
    {"both ways at once", ON_FAST, "auto", both_ways, 50000},
    {"zero-copy", ON_VERBS, "64K", zero_copy, MIB + 4097},
    {"hand-over by fork", ON_FAST, "auto", by_fork, 0},
    {"hand-over by exec", ON_FAST, "auto", by_exec, 0},
    {"hand-over by fdopen", ON_FAST, "auto", by_fdopen, 0},
    {"shutdown after a send", ON_FAST, "auto", shut_down, MIB},
    {"round trip", ON_ALL, "auto", latency, 0},
    {"1 MiB sends", ON_ALL, "auto", bandwidth, MIB},
    {"1 MiB sends, copied", ON_FIRST_MANAGER, "0", bandwidth, MIB},
    {"1 MiB sends, uncopied", ON_FIRST_MANAGER, "64K", bandwidth, MIB},
    {"64 KiB sends", ON_TCP | ON_SHM | ON_FIRST_MANAGER, "auto", bandwidth, 64 * KIB},
    {"64 KiB sends, copied", ON_FIRST_MANAGER, "0", bandwidth, 64 * KIB},
    {"64 KiB sends, uncopied", ON_FIRST_MANAGER, "64K", bandwidth, 64 * KIB},
    {0},
};

static void print_reason(int fd, const struct status_connection *seen)
{
    char theirs[sizeof seen->reason] = "";

    give_order(fd, ORDER_REASON, 0, 0);
    receive_all(fd, theirs, sizeof theirs);
    await_answer(fd);
    bool is_theirs = trial_prefers_theirs(seen->reason, NAME_WORD(theirs));
    struct word_text code = name_word(is_theirs ? theirs : seen->reason, sizeof theirs);
    printf("not moved: %s%s: %s\n", code.text, is_theirs ? " at the listener" : "", advice_for(code.text).meaning);
}

enum trial_outcome check_run(const struct check *check, const struct addrinfo *addresses, bool on_tcp)
{
    alarm(PATIENCE_SECONDS);
    is_on_tcp = on_tcp;
    int fd = trial_connect(addresses, "selftest", selftest_prepare);
    require(fd >= 0, "cannot connect");
    struct status_connection seen = on_tcp ? (struct status_connection){0} : trial_await_move(fd, exchange_briefly);
    if (!on_tcp && !trial_has_moved(&seen)) {
        print_reason(fd, &seen);
        return TRIAL_STAYED;
    }
    check->run(fd, check);
    return TRIAL_MOVED;
}

enum trial_outcome check_describe_listener(const struct addrinfo *addresses)
{
    char description[DESCRIPTION_SIZE + 1] = "";
    struct answer answer = {0};

    alarm(PATIENCE_SECONDS);
    int fd = trial_connect(addresses, "selftest", selftest_prepare);
    if (fd < 0)
        return TRIAL_FAILED;
    if (!send_all(fd, &(struct order){.magic = ORDER_MAGIC, .kind = ORDER_DESCRIBE}, sizeof(struct order)) ||
        !receive_all(fd, description, DESCRIPTION_SIZE) || !receive_all(fd, &answer, sizeof answer) ||
        answer.magic != ORDER_MAGIC) {
        complain("the other end is no `sdp selftest --listen`");
        return TRIAL_FAILED;
    }
    fputs(description, stdout);
    return TRIAL_STAYED;
}
