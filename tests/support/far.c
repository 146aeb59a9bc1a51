#include "tests/support/far.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tests/support/payload.h"
#include "tests/support/raw.h"
#include "tests/support/side.h"

enum { MAX_STEPS = 128, MOMENT_US = 3000 };

struct request {
    char name[48];
    long argument;
    long connection;
};

static struct {
    const char *name;
    far_step *run;
} steps[MAX_STEPS];
static size_t step_count;

void register_step(const char *name, far_step *step)
{
    if (step_count == MAX_STEPS)
        abort();
    steps[step_count].name = name;
    steps[step_count++].run = step;
}

void far_request(const char *name, long argument)
{
    struct request request = {.argument = argument, .connection = side->current};
    snprintf(request.name, sizeof request.name, "%s", name);
    if (!raw_send_all(CONTROL_FD, &request, sizeof request))
        fail("the far side is gone");
}

long far_result(void)
{
    long result = 0;
    if (!raw_receive_all(CONTROL_FD, &result, sizeof result))
        fail("the far side is gone");
    return result;
}

static void answer(int control_fd, long result)
{
    raw_send_all(control_fd, &result, sizeof result);
}

static far_step *find_step(const struct request *request)
{
    for (size_t i = 0; i < step_count; i++)
        if (strncmp(steps[i].name, request->name, sizeof request->name) == 0)
            return steps[i].run;
    fail("the two sides are different programs: no step %.48s", request->name);
}

void serve_steps(void)
{
    struct request request = {0};
    while (raw_receive_all(CONTROL_FD, &request, sizeof request)) {
        side->current = (int)EXPECT_RANGE(request.connection, 0, MAX_CONNECTIONS - 1);
        answer(CONTROL_FD, find_step(&request)(current_end()->fd, request.argument));
    }
}

/* Answers far_stop and swallows far_continue; the worker's answer to the first then serves for the second. */
void answer_for_stopped_worker(int control_fd)
{
    struct request request;
    answer(control_fd, 0);
    raw_receive_all(control_fd, &request, sizeof request);
}

void answer_for_ended_worker(int control_fd)
{
    answer(control_fd, current_end()->sent);
}

void announce_end(int signal)
{
    side->expected_signal = signal;
    side->completed = true;
}

FAR_STEP(give)
{
    GIVE(fd, argument);
    return 0;
}

FAR_STEP(take)
{
    TAKE(fd, argument);
    return 0;
}

FAR_STEP(give_soon)
{
    sleep_us(MOMENT_US);
    return far_give(fd, argument);
}

FAR_STEP(take_soon)
{
    sleep_us(MOMENT_US);
    return far_take(fd, argument);
}

FAR_STEP(fill)
{
    return fill(fd);
}

FAR_STEP(give_by_stdio)
{
    FILE *stream = fdopen(dup(fd), "w");
    EXPECT_TRUE(stream);
    SENDS(fwrite(outgoing(argument), 1, (size_t)argument, stream), argument);
    return EXPECT(fclose(stream), 0);
}

FAR_STEP(take_back)
{
    EXPECT(recv(fd, inbox, (size_t)argument, MSG_WAITALL), argument);
    check_echo(inbox, argument);
    return 0;
}

FAR_STEP(take_to_end)
{
    long before = current_end()->received;
    EXPECT(take_rest(fd), 0);
    return current_end()->received - before;
}

FAR_STEP(take_to_reset)
{
    long before = current_end()->received;
    EXPECT_ERROR(take_rest(fd), ECONNRESET);
    return current_end()->received - before;
}

FAR_STEP(await_bytes)
{
    AWAIT(unread_bytes(fd) == argument);
    return 0;
}

FAR_STEP(shutdown)
{
    return OK(shutdown(fd, (int)argument));
}

FAR_STEP(close)
{
    return OK(close(fd));
}

FAR_STEP(reset)
{
    OK(setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger)));
    return OK(close(fd));
}

FAR_STEP(stop)
{
    return OK(kill(getpid(), SIGSTOP));
}

FAR_STEP(continue)
{
    fail("the far side was not stopped");
}

FAR_STEP(exit)
{
    announce_end(0);
    exit(0);
}

FAR_STEP(die)
{
    announce_end(SIGKILL);
    return OK(kill(getpid(), SIGKILL));
}
