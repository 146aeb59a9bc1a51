/* Shared memory: one word a direction, which both ends see at once, and a Unix socket that can hang up. */
#include "tests/simulation/world.h"

static void freeze(struct end *writer)
{
    if (!writer->word.frozen)
        writer->word.frozen = writer->step_due = writer->peer->step_due = true;
}

static void start(struct end *end, uint64_t offset)
{
    end->word.complete = true;
    end->word.start = offset;
    end->word.end = end->out.end; /* held bytes too, or `complete` would be false until the next publish */
    let_others_run();
    if (!end->word.frozen && !end->killed)
        end->word.started = end->peer->step_due = true;
}

static void say(struct end *end, enum word word, uint64_t offset)
{
    if (word == WORD_READY) {
        end->peer->word.ready = end->peer->step_due = true;
    } else if (word == WORD_START) {
        start(end, offset);
    } else if (word == WORD_STOP) {
        freeze(end);
    } else if (word == WORD_AT && !end->peer->word.frozen) {
        if (offset > end->in.consumed)
            end->peer->word.cursor = offset;
        freeze(end->peer);
        end->word.hung_up = true;
    }
}

static void hear(struct end *end, struct news *news)
{
    const struct shared_word *out = &end->word, *in = &end->peer->word;
    *news = (struct news){.heard = WORD_DONE, .at = out->cursor, .broken = out->hears_hang_up};
    news->heard |= (out->ready ? WORD_READY : 0) | (out->started ? WORD_GO : 0) | (out->frozen ? WORD_AT : 0);
    news->frozen = in->frozen;
    if (in->started) {
        news->heard |= WORD_START;
        news->start = in->start;
        news->arrived = in->end;
        news->complete = in->complete;
    }
}

static void fence(struct end *end)
{
    freeze(end);
    end->word.hung_up = true;
}

static void close_channel(struct end *end, bool orderly)
{
    (void)orderly;
    end->word.hung_up = true;
}

static void publish(struct end *end)
{
    end->word.end = end->out.end;
    if (end->peer->sample_at == NEVER)
        end->peer->sample_at = world.now;
}

static void resent(struct end *end)
{
    end->word.complete = false;
}

static bool confirm_delivery(struct end *end)
{
    return end->word.cursor == end->out.end || end->out.end == end->out.start;
}

static uint64_t credit(const struct end *end)
{
    return end->word.cursor;
}

static uint64_t arrived(const struct end *end)
{
    return end->peer->word.started ? end->peer->word.end : 0;
}

static bool take(struct end *end, uint64_t cursor)
{
    struct shared_word *word = &end->peer->word;
    world.reached[TAKE_REFUSED] |= word->frozen;
    if (!word->frozen)
        word->cursor = cursor;
    return !word->frozen;
}

static bool can_hear_hang_up(const struct end *end)
{
    return !end->word.hears_hang_up && (end->word.hung_up || end->peer->word.hung_up);
}

static void hear_hang_up(struct end *end)
{
    end->word.hears_hang_up = end->step_due = true;
}

static const struct event events[] = {
    {"sees the Unix socket hung up", NETWORK, can_hear_hang_up, hear_hang_up},
    {0},
};

const struct channel_model shm_model = {
    "shm", events, say, hear, fence, close_channel, publish, resent, confirm_delivery, credit, arrived, take,
};
