/* One random sequence of calls on two connections: the one under test, and a reference that the library never saw
 * being made. Each call's effect is awaited at the other end, so that only one answer is right. */
#include "tests/support/tools.h"

enum { SUBJECT, REFERENCE };
/* Far below any buffer, whose size may differ. */
enum { LARGEST_BITS = 12, MOST_UNREAD = 16 * KIB, ENDING_STEPS = 60 };

enum call {
    RECV,
    PEEK,
    READV,
    WAITALL,
    SEND,
    WRITEV,
    POLL,
    SELECT,
    EPOLL_WAIT,
    EPOLL_CHANGE,
    COUNT_UNREAD,
    GET_ERROR,
    DUPLICATE,
    FAR_GIVE,
    FAR_TAKE,
    SHUTDOWN,
    FAR_SHUTDOWN,
    FAR_CLOSE,
    FAR_RESET,
    CALL_COUNT,
    FIRST_ENDING = SHUTDOWN
};

static const char *const call_names[] = {"recv",     "peek",         "readv",     "waitall",    "send",
                                         "writev",   "poll",         "select",    "epoll_wait", "epoll_ctl",
                                         "FIONREAD", "SO_ERROR",     "dup",       "far give",   "far take",
                                         "shutdown", "far shutdown", "far close", "far reset"};

struct step {
    enum call call;
    long size;
    uint32_t events;
};

static struct state {
    int set;
    long far_unread;
    bool shut, far_shut, far_closed, broken;
} states[2];

static void await_event(int fd, int event)
{
    AWAIT(events_now(fd, event) & event);
}

FAR_STEP(await_end_of_file)
{
    await_event(fd, POLLRDHUP);
    return 0;
}

static long after_receive(long count)
{
    return count > 0 ? check_received(inbox, count) : count;
}

static long after_send(struct state *state, int fd, long count)
{
    if (count <= 0)
        return count;
    state->far_unread += count_sent(count);
    state->broken = state->far_closed;
    if (state->broken)
        await_event(fd, POLLERR);
    else
        FAR(await_bytes, state->far_unread);
    return count;
}

static long ask_select(int fd)
{
    fd_set sets[3];
    for (int i = 0; i < 3; i++) {
        FD_ZERO(&sets[i]);
        FD_SET(fd, &sets[i]);
    }
    long answer = OK(select(fd + 1, &sets[0], &sets[1], &sets[2], &(struct timeval){0}));
    for (int i = 0; i < 3; i++)
        answer = answer * 2 + FD_ISSET(fd, &sets[i]);
    return answer;
}

static long act_at_far_end(struct state *state, int fd, struct step step)
{
    if (step.call == FAR_GIVE) {
        ARRIVE(fd, step.size);
    } else if (step.call == FAR_TAKE) {
        long size = step.size % 2 && step.size < state->far_unread ? step.size : state->far_unread;
        FAR(take, size);
        state->far_unread -= size;
    } else if (step.call == FAR_SHUTDOWN) {
        FAR(shutdown, SHUT_WR);
        state->far_shut = true;
        await_event(fd, POLLRDHUP);
    } else {
        if (step.call == FAR_CLOSE)
            FAR(close, 0);
        else
            FAR(reset, 0);
        state->far_shut = state->far_closed = true;
        state->broken = step.call == FAR_RESET || state->far_unread > 0;
        await_event(fd, state->broken ? POLLERR : POLLRDHUP);
    }
    return 0;
}

static long act(struct state *state, int fd, struct step step)
{
    size_t size = (size_t)step.size;
    struct iovec parts[] = {{inbox, size / 3}, {inbox + size / 3, size - size / 3}};
    long result;
    switch (step.call) {
    case RECV:
        return after_receive(recv(fd, inbox, size, 0));
    case READV:
        return after_receive(readv(fd, parts, 2));
    case WAITALL:
        return after_receive(recv(fd, inbox, size, MSG_WAITALL));
    case PEEK:
        result = recv(fd, inbox, size, MSG_PEEK);
        check_peeked(inbox, result);
        return result;
    case SEND:
        return after_send(state, fd, send(fd, outgoing(step.size), size, step.events & POLLIN ? MSG_NOSIGNAL : 0));
    case WRITEV:
        write_outgoing(inbox, step.size);
        return after_send(state, fd, writev(fd, parts, 2));
    case POLL:
        return events_now(fd, (short)step.events);
    case SELECT:
        return ask_select(fd);
    case EPOLL_WAIT:
        return epoll_events(state->set, fd, 0);
    case EPOLL_CHANGE:
        return epoll_change(state->set, (int)(1 + size % 3), fd, step.events);
    case COUNT_UNREAD:
        return unread_bytes(fd);
    case GET_ERROR:
        return get_option(fd, SOL_SOCKET, SO_ERROR);
    case DUPLICATE:
        return close(OK(dup(fd)));
    case SHUTDOWN:
        result = shutdown(fd, SHUT_WR);
        state->shut = true;
        if (!state->far_closed)
            FAR(await_end_of_file, 0);
        return result;
    default:
        return act_at_far_end(state, fd, step);
    }
}

/* Leaves out what would block, and what kernel TCP itself answers by the timing of the last acknowledgement. */
static bool is_possible(const struct state *state, struct step step)
{
    const struct end *end = &side->ends[REFERENCE];
    switch (step.call) {
    case SEND:
    case WRITEV:
        return state->far_unread + step.size <= MOST_UNREAD;
    case FAR_GIVE:
        return !state->far_shut && unread_bytes(end->fd) + step.size <= MOST_UNREAD;
    case FAR_TAKE:
        return !state->far_closed;
    case SHUTDOWN:
        return !state->shut;
    case FAR_SHUTDOWN:
        return !state->far_shut;
    case FAR_CLOSE:
    case FAR_RESET:
        return !state->far_closed && !(state->shut && state->far_shut);
    default:
        return true;
    }
}

static struct step random_step(bool may_end)
{
    const uint32_t events = EPOLLIN | EPOLLOUT | EPOLLPRI | EPOLLRDHUP | EPOLLRDNORM | EPOLLWRNORM | EPOLLONESHOT;
    struct step step;
    do {
        step.call = (enum call)random_below(may_end && random_below(3) == 0 ? CALL_COUNT : FIRST_ENDING);
        if (random_below(8) == 0)
            step.call = FAR_GIVE;
        step.size = random_size(LARGEST_BITS) - 1;
        if (step.call <= WAITALL && random_below(2) == 0)
            step.size = MOST_UNREAD; /* or the queue would seldom be empty */
        step.events = (uint32_t)random_below(UINT32_MAX) & events;
    } while (!is_possible(&states[REFERENCE], step));
    return step;
}

static void compare_step(long number, struct step step)
{
    char answers[2][96];
    for (int which = REFERENCE; which >= SUBJECT; which--) {
        use_connection(which);
        signals_caught = 0;
        long result = act(&states[which], current_end()->fd, step);
        snprintf(answers[which], sizeof answers[which], "%ld (%s, %d SIGPIPE)", result,
                 result < 0 ? strerror(errno) : "no error", signals_caught);
    }
    const struct state *state = &states[REFERENCE];
    if (strcmp(answers[SUBJECT], answers[REFERENCE]) != 0)
        fail("step %ld, %s with size %ld and events %#x: expected %s, got %s; shut %d, far shut %d, far closed %d, "
             "reset %d",
             number, call_names[step.call], step.size, step.events, answers[REFERENCE], answers[SUBJECT], state->shut,
             state->far_shut, state->far_closed, state->broken);
}

static int raw_socket(union address address)
{
    int fd = OK(RAW(SYS_socket, address.any.sa_family, SOCK_STREAM));
    OK(RAW(SYS_setsockopt, fd, IPPROTO_TCP, TCP_NODELAY, (long)&(int){1}, sizeof(int)));
    return fd;
}

FAR_STEP(connect_unseen)
{
    union address address = near_address(NATIVE, (int)argument);
    current_end()->fd = raw_socket(address);
    return OK(RAW(SYS_connect, current_end()->fd, (long)&address, address_size(&address)));
}

static void open_reference(void)
{
    union address address = near_address(NATIVE, 0);
    socklen_t size = address_size(&address);
    int listener = raw_socket(address);
    OK(RAW(SYS_bind, listener, (long)&address, size));
    OK(RAW(SYS_listen, listener, 1));
    OK(RAW(SYS_getsockname, listener, (long)&address, (long)&size));
    begin_connection();
    FAR(connect_unseen, port_of(&address));
    current_end()->fd = OK(RAW(SYS_accept4, listener));
}

/* Empties both directions, and proves the path. */
static void prove_path(int which)
{
    use_connection(which);
    int fd = current_end()->fd;
    TAKE(fd, unread_bytes(fd));
    FAR(take, states[which].far_unread);
    states[which].far_unread = 0;
    if (which == SUBJECT)
        prove_still_on_path(fd);
    else
        EXPECT(kernel_received(fd), current_end()->received);
}

CASE(random_calls, ENDS)
{
    open_reference();
    catch_signal(SIGPIPE, count_signal, 0);
    for (int which = SUBJECT; which <= REFERENCE; which++) {
        set_nonblocking(side->ends[which].fd, true);
        states[which].set = epoll_with(side->ends[which].fd, EPOLLIN);
    }
    for (long i = 0; i < job.rounds; i++)
        compare_step(i, random_step(false));
    prove_path(SUBJECT);
    prove_path(REFERENCE);
    for (long i = 0; i < ENDING_STEPS; i++)
        compare_step(job.rounds + i, random_step(i >= ENDING_STEPS / 6));
}
