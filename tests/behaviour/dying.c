/* A writer that a signal kills right after a burst. The reader gets every byte, and the parent the usual status. */
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "tests/support/tools.h"

enum { SENDS_IN_BURST = 400, SEND_SIZE = 250, BURST = SENDS_IN_BURST * SEND_SIZE };

enum death {
    TERMINATED,
    REAL_TIME_SIGNAL,
    BROKEN_PIPE,
    DEFAULT_SET_AGAIN,
    HANDLER_RAISES_AGAIN,
    IN_RECV,
    IN_MALLOC,
    WHILE_ANOTHER_THREAD_EXITS,
    ABORT,
    ABORT_HANDLER_RETURNS,
    ABORT_IGNORED,
    FAULT,
    FAULT_HANDLER_RESETS,
    STACK_OVERFLOW,
};

static int signal_of(long death)
{
    if (death >= ABORT)
        return death >= FAULT ? SIGSEGV : SIGABRT;
    if (death == REAL_TIME_SIGNAL)
        return SIGRTMIN;
    return death == BROKEN_PIPE ? SIGPIPE : SIGTERM;
}

static void raise_again(int number)
{
    signal(number, SIG_DFL);
    raise(number);
}

static void use_small_alternate_stack(void)
{
    enum { PAGE = 4096, SIZE = 8192 };
    char *pages = mmap(NULL, PAGE + SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    OK(mprotect(pages + PAGE, SIZE, PROT_READ | PROT_WRITE));
    OK(sigaltstack(&(stack_t){.ss_sp = pages + PAGE, .ss_size = SIZE}, NULL));
}

static long recurse(long depth) /* NOLINT(misc-no-recursion) */
{
    volatile char frame[1024] = {1};
    return depth ? recurse(depth - 1) + frame[0] : 0;
}

static long exit_once_returning(int fd)
{
    for (long before = kernel_received(fd); job.path == PATH_VERBS && kernel_received(fd) == before;)
        sched_yield();
    if (job.path == PATH_VERBS)
        _exit(3);
    return 0;
}

static void prepare(int fd, long death)
{
    static struct task other;
    OK(setrlimit(RLIMIT_CORE, &(struct rlimit){0}));
    if (death == DEFAULT_SET_AGAIN) {
        catch_signal(SIGTERM, count_signal, 0);
        catch_signal(SIGTERM, SIG_DFL, 0);
    } else if (death == HANDLER_RAISES_AGAIN) {
        signal(SIGTERM, raise_again);
    } else if (death == WHILE_ANOTHER_THREAD_EXITS) {
        start_task(&other, exit_once_returning, fd);
    } else if (death == ABORT_HANDLER_RETURNS || death == ABORT_IGNORED) {
        signal(SIGABRT, death == ABORT_IGNORED ? SIG_IGN : count_signal);
    } else if (death == FAULT_HANDLER_RESETS) {
        catch_signal(SIGSEGV, count_signal, (int)SA_RESETHAND);
    } else if (death == STACK_OVERFLOW) {
        OK(setrlimit(RLIMIT_STACK, &(struct rlimit){MIB, MIB}));
        use_small_alternate_stack();
    }
}

static void die(int fd, long death)
{
    int ends[2];
    switch (death) {
    case BROKEN_PIPE:
        OK(pipe(ends));
        OK(close(ends[0]));
        OK(write(ends[1], "x", 1));
        break;
    case IN_RECV:
        signal_every(SIGTERM, 200);
        receive_byte(fd);
        break;
    case IN_MALLOC:
        for (signal_every(SIGTERM, 200);;) {
            void *volatile block = malloc(5000);
            free(block);
        }
    case ABORT:
    case ABORT_HANDLER_RETURNS:
    case ABORT_IGNORED:
        abort();
    case FAULT:
    case FAULT_HANDLER_RESETS:
        *(volatile char *)mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) = 0;
        break;
    case STACK_OVERFLOW:
        recurse(INT32_MAX);
        break;
    default:
        raise(signal_of(death));
    }
}

FAR_STEP(give_burst_and_die)
{
    prepare(fd, argument);
    for (int i = 0; i < SENDS_IN_BURST; i++)
        GIVE(fd, SEND_SIZE);
    announce_end(signal_of(argument));
    die(fd, argument);
    fail("it outlived the signal");
}

BODY(outlive_a_burst)
{
    FAR_START(give_burst_and_die, variant);
    EXPECT(take_rest(fd), 0);
    EXPECT(current_end()->received, FAR_FINISH());
    EXPECT_RANGE(current_end()->received, BURST, TOO_MUCH);
}
ROW(terminated, ONE_ROLE | ENDS, outlive_a_burst, TERMINATED)
ROW(real_time_signal, ONE_ROLE | ENDS, outlive_a_burst, REAL_TIME_SIGNAL)
ROW(broken_pipe, ONE_ROLE | ENDS, outlive_a_burst, BROKEN_PIPE)
ROW(default_set_again, ONE_ROLE | ENDS, outlive_a_burst, DEFAULT_SET_AGAIN)
ROW(handler_raises_again, ONE_ROLE | ENDS, outlive_a_burst, HANDLER_RAISES_AGAIN)
ROW(terminated_in_recv, ONE_ROLE | ENDS, outlive_a_burst, IN_RECV)
ROW(terminated_in_malloc, ONE_ROLE | ENDS, outlive_a_burst, IN_MALLOC)
ROW(terminated_while_another_thread_exits, ONE_ROLE | ENDS, outlive_a_burst, WHILE_ANOTHER_THREAD_EXITS)
ROW(abort, ONE_ROLE | ENDS, outlive_a_burst, ABORT)
ROW(abort_whose_handler_returns, ONE_ROLE | ENDS, outlive_a_burst, ABORT_HANDLER_RETURNS)
ROW(abort_whose_signal_is_ignored, ONE_ROLE | ENDS, outlive_a_burst, ABORT_IGNORED)
ROW(fault, ONE_ROLE | ENDS, outlive_a_burst, FAULT)
ROW(fault_whose_handler_resets, ONE_ROLE | ENDS, outlive_a_burst, FAULT_HANDLER_RESETS)
ROW(stack_overflow, ONE_ROLE | ENDS, outlive_a_burst, STACK_OVERFLOW)

static void expect_death(pid_t child, int signal)
{
    int status;
    EXPECT(waitpid(child, &status, 0), child);
    EXPECT_TRUE(WIFSIGNALED(status) && WTERMSIG(status) == signal);
}

CASE(childrens_deaths_leave_the_parent_moved, FAST)
{
    pid_t child = vfork(); /* NOLINT */
    if (!child)
        _exit((int)RAW(SYS_kill, RAW(SYS_getpid, 0), SIGTERM)); /* NOLINT */
    expect_death(child, SIGTERM);
    if (!(child = OK(fork())))
        _exit(raise(SIGTERM));
    expect_death(child, SIGTERM);
}

CASE(survived_abort_signal_harms_nothing, OPEN)
{
    catch_signal(SIGABRT, count_signal, 0);
    LOAD_BOTH_WAYS(fd);
    OK(raise(SIGABRT));
    EXPECT(signals_caught, 1);
    UNLOAD_BOTH_WAYS(fd);
    warm_up(fd);
}

CASE(default_action_reads_back_as_it_was_set, FAST)
{
    struct sigaction action = {.sa_handler = SIG_DFL, .sa_flags = SA_NODEFER};
    struct sigaction old;
    OK(sigaction(SIGUSR2, NULL, &old));
    EXPECT_TRUE(old.sa_handler == SIG_DFL && !old.sa_flags);
    sigaddset(&action.sa_mask, SIGHUP);
    OK(sigaction(SIGUSR2, &action, NULL));
    OK(sigaction(SIGUSR2, NULL, &old));
    EXPECT_TRUE(old.sa_handler == SIG_DFL && sigismember(&old.sa_mask, SIGHUP));
    EXPECT(old.sa_flags & (SA_NODEFER | SA_SIGINFO | SA_ONSTACK | SA_RESTART), SA_NODEFER);
    EXPECT_TRUE(signal(SIGUSR2, SIG_DFL) == SIG_DFL && signal(SIGUSR2, SIG_IGN) == SIG_DFL);
}

static int ignore_termination(void *unused)
{
    (void)unused;
    raise(SIGTERM);
    sigset_t mask;
    return pthread_sigmask(SIG_BLOCK, NULL, &mask) || sigismember(&mask, SIGHUP);
}

CASE(process_one_still_ignores_signals, NEEDS_ROOT | FAST)
{
    static _Alignas(16) char stack[64 * KIB];
    expect_success(OK(clone(ignore_termination, stack + sizeof stack, CLONE_NEWPID | SIGCHLD, NULL)));
}
