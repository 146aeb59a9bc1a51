/* Calls that keep the whole process on TCP for a moment, made by several threads at once. */
#include <dlfcn.h>
#include <sched.h>

#include "tests/support/tools.h"

enum { FLAGS = UNCONNECTED | ONE_ROLE };
enum halting_call { SETNS, EXEC };

static atomic_bool is_done;
static atomic_long calls;

static long fail_again_and_again(int call)
{
    for (; !is_done; calls++)
        EXPECT(call == SETNS ? setns(-1, 0) : execl("/", "/", NULL), -1);
    return 0;
}

BODY(two_threads_halt)
{
    struct task tasks[2];
    OK(close(OK(socket(AF_INET, SOCK_STREAM, 0))));
    start_task(&tasks[0], fail_again_and_again, SETNS);
    start_task(&tasks[1], fail_again_and_again, (int)variant);
    sleep_us(50000);
    AWAIT(calls > 100);
    is_done = true;
    finish_task(&tasks[0]);
    finish_task(&tasks[1]);
    open_connection((struct opening){0});
}
ROW(moves_after_setns_in_two_threads, FLAGS | FAST, two_threads_halt, SETNS)
ROW(moves_after_setns_beside_a_failed_exec, FLAGS | FAST, two_threads_halt, EXEC)

BODY(bypass_during_a_halt)
{
    struct task task;
    OK(close(OK(socket(AF_INET, SOCK_STREAM, 0))));
    start_task(&task, fail_again_and_again, (int)variant);
    AWAIT(calls > 100);
    EXPECT_TRUE(dlopen("$ORIGIN/plug_in.so", RTLD_NOW | RTLD_DEEPBIND));
    is_done = true;
    finish_task(&task);
    prove_stays_on_tcp(open_connection((struct opening){.cold = true}));
}
ROW(deep_binding_outlasts_setns, FLAGS | OPEN, bypass_during_a_halt, SETNS)
ROW(deep_binding_outlasts_a_failed_exec, FLAGS | OPEN, bypass_during_a_halt, EXEC)
