/* The far side does nothing but the named steps that the near side asks for, so a case reads from top to bottom. */
#ifndef SDP_TESTS_FAR_H
#define SDP_TESTS_FAR_H

#include "tests/support/check.h"

typedef long far_step(int fd, long argument);
void register_step(const char *name, far_step *step);

/* Defines a step. `fd` is the far end of the current connection. */
#define FAR_STEP(name)                                                 \
    far_step far_##name;                                               \
    __attribute__((constructor)) static void register_far_##name(void) \
    {                                                                  \
        register_step(#name, far_##name);                              \
    }                                                                  \
    long far_##name(int fd __attribute__((unused)), long argument __attribute__((unused)))

void far_request(const char *name, long argument);
long far_result(void);

/* One step runs at a time: FAR_START begins it, FAR_FINISH waits for its result, and FAR does both. */
#define FAR_START(name, argument) (HERE, (void)far_##name, far_request(#name, (long)(argument)))
#define FAR_FINISH() (HERE, far_result())
#define FAR(name, argument) (FAR_START(name, argument), far_result())

far_step far_give, far_take;           /* the argument is a count of bytes */
far_step far_give_soon, far_take_soon; /* the same after a moment, in which the near side usually falls asleep */
far_step far_give_by_stdio;            /* which makes the connection return */
far_step far_fill;                     /* returns the count */
far_step far_take_back;                /* expects an echo of the last bytes that it gave */
far_step far_take_to_end;              /* returns the count; expects a clean end of file */
far_step far_take_to_reset;            /* returns the count; expects ECONNRESET */
far_step far_await_bytes;
far_step far_shutdown, far_close;
far_step far_reset; /* closes with linger 0 */
far_step far_stop;  /* finishes once the process has stopped; far_continue must follow */
far_step far_continue;
/* These finish once the process is gone, with the count of bytes that its sends accepted. */
far_step far_exit, far_die;

/* Tells the supervisor that the far worker is about to end, by `signal` unless that is 0. */
void announce_end(int signal);

void serve_steps(void);
void answer_for_stopped_worker(int control_fd);
void answer_for_ended_worker(int control_fd);

#endif
