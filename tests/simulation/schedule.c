/* One schedule: the seed picks the sizes, how fast each kind of event comes, the incidents, and the order of it all. */
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "tests/simulation/world.h"

enum { MOST_CHOICES = 32, MOST_INCIDENTS = 5, MOST_TICKS = 20000 };

struct world world;
bool tracing;

struct choice {
    const struct event *event;
    struct end *end;
    size_t weight;
};

static struct {
    struct choice choices[MOST_CHOICES], incidents[MOST_INCIDENTS];
    size_t incident_ticks[MOST_INCIDENTS];
    size_t choice_count, incident_count, tick;
    size_t time_weight, interruption_odds;
    uint64_t programs_idle_until;
} plan;

/* SplitMix64. */
size_t random_below(size_t bound)
{
    uint64_t bits = world.random += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return (bits >> 32) * bound >> 32;
}

size_t random_part(size_t count)
{
    return one_in(2) ? count : 1 + random_below(count);
}

void print_trace(const struct end *end, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    printf("%6llu ms  %c%s ", (unsigned long long)(world.now / MILLISECOND), end->name, end->stepping ? " |" : "");
    vprintf(format, arguments);
    putchar('\n');
    va_end(arguments);
}

void require(bool holds, const char *violation)
{
    if (!holds && !world.violation)
        world.violation = violation;
}

static uint64_t next_deadline(void)
{
    uint64_t next = NEVER;
    for (const struct end *end = world.ends; end < world.ends + 2; end++)
        if (driver_deadline(end) > world.now)
            next = smaller(next, driver_deadline(end));
    return next;
}

static uint64_t next_timer(void)
{
    uint64_t next = smaller(driver_next_timer(&world.ends[0]), driver_next_timer(&world.ends[1]));
    return smaller(next, plan.programs_idle_until > world.now ? plan.programs_idle_until : NEVER);
}

static bool is_alive(const struct end *end)
{
    return !end->killed && !end->socket.closed;
}

static bool is_in_use(const struct end *end)
{
    return !end->program.closed && end->leaving == STAYING;
}

static bool has_link(const struct end *end)
{
    (void)end;
    return world.channel == &verbs_model;
}

static bool shares_memory(const struct end *end)
{
    (void)end;
    return world.channel == &shm_model;
}

/* The link serves all the channels of two processes, and can end while both ends of this one live. */
static void lose_peer(struct end *end)
{
    end->message.hung_up = end->peer->message.hung_up = true;
}

static bool has_timer(const struct end *end)
{
    (void)end;
    return next_deadline() != NEVER;
}

static bool is_stopped(const struct end *end)
{
    return end->stopped;
}

static void cut_both_ways(struct end *end)
{
    cut_link(end);
    cut_link(end->peer);
}

static void fire_timer_early(struct end *end)
{
    (void)end;
    world.now = next_deadline();
    world.delayed = true;
}

static void stop(struct end *end)
{
    end->stopped = world.delayed = true;
}

/* Too many things must come together here to leave them to chance. */
static bool is_idle_with_bytes_unread(const struct end *end)
{
    return is_alive(end) && is_in_use(end->peer) && is_alive(end->peer) && !end->peer->stepping &&
           !end->peer->stopped && end->machine.writer == WRITER_FAST && !end->machine.linger_armed &&
           end->program.accepted > end->peer->program.consumed;
}

static void stop_under_hand_over(struct end *end)
{
    stop(end);
    driver_leave(end->peer, HANDING_OVER);
}

static void resume(struct end *end)
{
    end->stopped = false;
    if (is_alive(end) && !end->stepping && one_in(4))
        driver_kill(end);
}

static void compute(struct end *end)
{
    (void)end;
    plan.programs_idle_until = world.now + random_below(400) * MILLISECOND;
}

static void hand_over(struct end *end)
{
    driver_leave(end, HANDING_OVER);
}

static void ask_for_return(struct end *end)
{
    size_t directions = 1 + random_below(3);
    driver_return(end, directions & 1, directions & 2);
}

static const struct event incidents[] = {
    {"loses its link, outwards", OUTSIDE, has_link, cut_link},
    {"loses its link, both ways", OUTSIDE, has_link, cut_both_ways},
    {"loses its peer, but not the connection", OUTSIDE, shares_memory, lose_peer},
    {"the next timer fires early", OUTSIDE, has_timer, fire_timer_early},
    {"is stopped", OUTSIDE, is_alive, stop},
    {"is stopped, and its peer hands over", OUTSIDE, is_idle_with_bytes_unread, stop_under_hand_over},
    {"is killed", OUTSIDE, is_alive, driver_kill},
    {"hands the socket to a program without the library", PROGRAM, is_in_use, hand_over},
    {"asks for a return", PROGRAM, is_in_use, ask_for_return},
    {"shuts down early", PROGRAM, is_in_use, program_shut_down},
    {"closes early", PROGRAM, is_in_use, program_close},
    {"closes by a raw system call", PROGRAM, is_in_use, driver_close_unseen},
    {"computes for a while", PROGRAM, is_in_use, compute},
};

static const struct event outside_events[] = {{"is resumed, or killed", OUTSIDE, is_stopped, resume}, {0}};

static bool is_possible(const struct choice *choice)
{
    const struct end *end = choice->end;
    bool needs_process = choice->event->actor == LIBRARY || choice->event->actor == PROGRAM;
    if (needs_process && (end->killed || end->stopped || end->stepping))
        return false;
    if (choice->event->actor == PROGRAM && world.now < plan.programs_idle_until)
        return false;
    return choice->event->possible(end);
}

static void happen(const struct choice *choice)
{
    TRACE(choice->end, "%s", choice->event->name);
    choice->event->happen(choice->end);
}

static bool run_due_incident(void)
{
    for (size_t i = 0; i < plan.incident_count; i++) {
        if (plan.tick >= plan.incident_ticks[i] && is_possible(&plan.incidents[i])) {
            plan.incident_ticks[i] = SIZE_MAX;
            happen(&plan.incidents[i]);
            return true;
        }
    }
    return false;
}

/* False if nothing can ever happen again. */
static bool run_event(void)
{
    require(++plan.tick < MOST_TICKS, "the ends never come to rest");
    if (world.violation)
        return false;
    if (run_due_incident())
        return true;

    const struct choice *possible[MOST_CHOICES];
    size_t count = 0, total = 0;
    bool calm = !world.ends[0].stepping && !world.ends[1].stepping;
    for (const struct choice *choice = plan.choices; choice < plan.choices + plan.choice_count; choice++) {
        if (is_possible(choice)) {
            possible[count++] = choice;
            total += choice->weight;
            calm &= choice->event->actor != NETWORK && choice->event->actor != LIBRARY;
        }
    }
    /* Programs may dawdle for any length of time; the network and the library do not. */
    bool time_may_pass = calm && next_timer() != NEVER;
    size_t pick = random_below(total + (time_may_pass ? plan.time_weight : 0));
    for (size_t i = 0; i < count; pick -= possible[i++]->weight) {
        if (pick < possible[i]->weight) {
            happen(possible[i]);
            return true;
        }
    }
    if (time_may_pass)
        world.now = next_timer();
    return time_may_pass;
}

void let_others_run(void)
{
    if (one_in(plan.interruption_odds))
        for (size_t count = 1 + random_below(12); count && run_event(); count--)
            continue;
}

/* Weights far apart let one kind of event lag behind all the others. */
static size_t random_weight(void)
{
    return (size_t)1 << 2 * random_below(4);
}

static void add_choices(const struct event *events)
{
    for (; events->name; events++)
        for (struct end *end = world.ends; end < world.ends + 2; end++)
            plan.choices[plan.choice_count++] =
                (struct choice){events, end, events->actor == OUTSIDE ? 1 : random_weight()};
}

static void make_plan(void)
{
    memset(&plan, 0, sizeof plan);
    add_choices(tcp_events);
    add_choices(world.channel->events);
    add_choices(driver_events);
    add_choices(program_events);
    add_choices(outside_events);
    plan.time_weight = random_weight();
    plan.interruption_odds = 3 * random_weight();
    plan.incident_count = random_below(MOST_INCIDENTS + 1);
    /* Incidents come in bursts, since the hard cases need several at once. */
    size_t tick = random_below(one_in(2) ? 30 : 100);
    for (size_t i = 0; i < plan.incident_count; i++) {
        plan.incidents[i].event = &incidents[random_below(sizeof incidents / sizeof *incidents)];
        plan.incidents[i].end = &world.ends[random_below(2)];
        plan.incident_ticks[i] = tick += random_below(one_in(2) ? 4 : 20);
    }
}

static void make_world(uint64_t seed)
{
    world = (struct world){.random = seed, .channel = seed % 4 ? &verbs_model : &shm_model};
    world.window = 8 + random_below(120);
    world.stage = one_in(2) ? world.window : 4 + random_below(world.window);
    world.cramped = one_in(5);
    /* With an even secret, a look-alike payload resembles it from any offset. */
    bool even = one_in(2);
    for (size_t i = 0; i < SECRET_SIZE; i++)
        world.secret[i] = (uint8_t)(even ? 0xa0 : 0xa0 + i);
    world.secret[SECRET_SIZE - 1] = 0xff;
    for (size_t i = 0; i < 2; i++) {
        struct end *end = &world.ends[i];
        end->name = (char)('A' + i);
        end->peer = &world.ends[!i];
        end->socket.send_buffer = 4 + random_below(60);
        end->socket.receive_buffer = MARKER_SIZE + random_below(60);
        program_plan(end);
        driver_open(end, one_in(5));
        TRACE(end, "%s, window %zu, manner %d, %zu bytes to send, writer %d", world.channel->name, world.window,
              end->program.manner, end->program.planned, end->machine.writer);
    }
}

void run_schedule(uint64_t seed)
{
    make_world(seed);
    make_plan();
    while (run_event())
        continue;
    require(!is_alive(&world.ends[0]) && !is_alive(&world.ends[1]), "an end hangs");
}
