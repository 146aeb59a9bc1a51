#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/message.h"
#include "cli/selftest/selftest.h"
#include "sdp_core/base/sys.h"
#include "sdp_core/base/tcp.h"

void selftest_prepare(int fd)
{
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
}

static bool pass_through(int fd, const struct order *order)
{
    for (size_t left = order->total; left;) {
        ssize_t size = recv(fd, call_buffer(), least(left, order->call_size), 0);
        if (size <= 0 || (order->kind == ORDER_ECHO && !send_all(fd, call_buffer(), (size_t)size)))
            return false;
        left -= (size_t)size;
    }
    return true;
}

static bool send_reason(int fd)
{
    struct status_connection seen = trial_look_at(fd, ROLE_SERVER);
    return send_all(fd, seen.reason, sizeof seen.reason);
}

static bool send_description(int fd)
{
    char description[DESCRIPTION_SIZE] = "";
    describe_host(description);
    return send_all(fd, description, sizeof description);
}

static bool carry_out(int fd, const struct order *order)
{
    switch (order->kind) {
    case ORDER_TAKE:
        return pattern_receive(fd, order->total, order->call_size);
    case ORDER_GIVE:
        return pattern_send(fd, order->total, order->call_size);
    case ORDER_ECHO:
    case ORDER_DISCARD:
        return pass_through(fd, order);
    case ORDER_REASON:
        return send_reason(fd);
    case ORDER_DESCRIBE:
        return send_description(fd);
    default:
        return order->kind == ORDER_ANSWER;
    }
}

static void follow_orders(int fd)
{
    selftest_prepare(fd);
    for (struct order order;
         receive_all(fd, &order, sizeof order) && order.magic == ORDER_MAGIC && order.call_size <= LARGEST_CALL;) {
        struct answer answer = {.magic = ORDER_MAGIC, .is_exact = carry_out(fd, &order)};
        if (order.kind != ORDER_ANSWER)
            answer.tcp_received = tcp_received(fd);
        if (!send_all(fd, &answer, sizeof answer))
            return;
        if (!answer.is_exact) {
            complain("a check failed at this end: bytes were wrong or missing");
            return;
        }
    }
}

/* By a child, so that a hang or a crash costs only that check. */
void selftest_serve(int fd)
{
    int status = 0;
    pid_t child = fork();

    if (!child) {
        alarm(PATIENCE_SECONDS);
        follow_orders(fd);
        exit(EXIT_SUCCESS);
    }
    close(fd);
    if (child < 0 || waitpid(child, &status, 0) < 0)
        complain("cannot serve a client: %m");
    else if (WIFSIGNALED(status))
        complain("a check was ended at this end by signal %d", WTERMSIG(status));
}
