/* The steps of a handshake that can block: registering memory, the kernel's wait for ARP as a queue pair connects, and
 * iWARP's connect. */
#include "sdp_core/base/clock.h"
#include "sdp_core/verbs/handshake.h"

static struct handshake *handshake_of(struct blocking_call *call)
{
    return CONTAINER_OF(call, struct handshake, step.call);
}

static void set_up(struct blocking_call *call)
{
    struct handshake *self = handshake_of(call);
    self->step.result = queue_pair_set_up(self->queue_pair, &self->step.plan) ? STEP_DONE : STEP_FAILED;
}

static void send_request(struct blocking_call *call)
{
    struct handshake *self = handshake_of(call);
    struct cm_connection *cm = self->queue_pair->cm;
    if (cm->manager->send(cm, &self->step.said))
        self->step.result = STEP_DONE;
    else /* the kernel chooses our port without asking TCP, so that too is worth another try */
        self->step.result = errno == ECONNREFUSED || errno == EADDRINUSE ? STEP_REFUSED : STEP_FAILED;
}

static void end_step(struct blocking_call *call)
{
    struct handshake *self = handshake_of(call);
    struct step *step = &self->step;
    bool connects = call->run == send_request, has_answer = connects && step->heard_size && step->result == STEP_DONE;
    if (!connects && step->result != STEP_DONE && queue_pair_note_failure(self->queue_pair))
        step->result = STEP_LACKS_MEMORY;
    step->awaits_answer = connects && step->result == STEP_DONE && !has_answer && !step->has_ended;
    work_schedule(&self->verbs->work); /* it may have been closed, or broken */
    if (self->phase == PHASE_ENDED)
        return;
    /* A refusal ends its CM connection too, but says more. */
    if (step->has_ended && !(has_answer && step->heard.kind != CM_REPLY)) {
        handshake_start_over(self, step->ending);
        return;
    }
    step->sequel(self, step->result);
    if (has_answer)
        cm_handlers.received(self->queue_pair->cm, &step->heard, step->heard_size);
}

static void begin(struct handshake *self, void (*run)(struct blocking_call *), step_sequel *sequel)
{
    struct step *step = &self->step;
    step->call = (struct blocking_call){
        run, end_step, .needs_no_fork = !ibverbs.fork_is_safe && !self->queue_pair->memory && run == set_up};
    step->sequel = sequel;
    step->heard_size = 0;
    step->has_ended = false;
    handshake_await(self, self->phase);
    blocking_begin(&step->call);
}

void step_set_up(struct handshake *self, step_sequel *sequel)
{
    begin(self, set_up, sequel);
}

void step_connect(struct handshake *self, step_sequel *sequel)
{
    begin(self, send_request, sequel);
}

static void note_answer(struct handshake *self)
{
    if (self->step.awaits_answer)
        work_schedule(&self->verbs->work);
    self->step.awaits_answer = false;
}

/* Only a connect expects one. */
bool step_holds_message(struct handshake *self, const void *bytes, size_t size)
{
    struct step *step = &self->step;
    note_answer(self);
    if (step->call.is_pending && step->call.run == send_request) {
        step->heard_size = least(size, sizeof step->heard);
        memcpy(&step->heard, bytes, step->heard_size);
    }
    return step->call.is_pending;
}

bool step_holds_ending(struct handshake *self, enum ending ending)
{
    struct step *step = &self->step;
    note_answer(self);
    if (!step->call.is_pending)
        return false;
    step->has_ended = true;
    step->ending = ending;
    if (!self->queue_pair->cm->manager->route) /* or it would report the same again */
        queue_pair_release_cm(self->queue_pair);
    return true;
}
