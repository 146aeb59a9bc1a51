/* Making and ending processes. The work around libc's fork is done by its handlers: see process_begin. */
#include "preload/fork.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "preload/libc/newer.h"
#include "preload/libc/real.h"
#include "preload/libc/symbols.h"
#include "preload/libc/tail_call.h"
#include "preload/main_thread.h"
#include "preload/start.h"
#include "preload/table/table.h"
#include "sdp_core/base/blocking.h"
#include "sdp_core/base/control.h"
#include "sdp_core/base/deferral.h"
#include "sdp_core/base/service.h"
#include "sdp_core/connection/share.h"
#include "sdp_core/process/process.h"

bool fork_prepare(unsigned long flags)
{
    if (flags & CLONE_THREAD)
        return false;
    if ((flags & (CLONE_VM | CLONE_VFORK | CLONE_FILES)) == (CLONE_VM | CLONE_VFORK)) {
        process_before_vfork();
        return false;
    }
    /* Two processes that share only memory, or only descriptors, cannot keep one table true. */
    if (flags & (CLONE_VM | CLONE_FILES)) {
        process_confine(REASON_SHARED);
        return false;
    }
    process_before_fork();
    return true;
}

void fork_finish(bool is_child)
{
    int saved = errno;
    if (is_child) {
        process_in_child();
        main_thread_begins();
    } else {
        process_in_parent();
    }
    errno = saved;
}

WRAPPER pid_t _Fork(void)
{
    __typeof__(_Fork) *real = REAL(_Fork);
    if (!real)
        return (pid_t)libc_result(-ENOSYS);
    fork_prepare(0);
    pid_t child = real();
    fork_finish(!child);
    return child;
}

static atomic_bool program_has_fork_handlers;
extern void *__dso_handle __attribute__((visibility("hidden")));

/* What pthread_atfork calls. Allocators and sanitizers do so while they start. */
WRAPPER UNINSTRUMENTED int __register_atfork(void (*prepare)(void), void (*in_parent)(void), void (*in_child)(void),
                                             void *object)
{
    static void *_Atomic next;
    if (object != __dso_handle)
        program_has_fork_handlers = true;
    return ((__typeof__(__register_atfork) *)real_without_dlsym(&next, "__register_atfork"))(prepare, in_parent,
                                                                                             in_child, object);
}

static bool program_has_one_thread(void)
{
    struct stat threads = {0}; /* a folder has two links, and one for each folder in it */
    unsigned ours = 1 + blocking_threads();
    return service_running() && !SYS(newfstatat, AT_FDCWD, "/proc/self/task", &threads, 0) &&
           threads.st_nlink <= 3 + ours;
}

/* Because of the service thread, libc's fork takes malloc's locks, which the code that a handler interrupted may hold.
 */
static pid_t fork_once(void)
{
    if (deferral_in_handler() && !program_has_fork_handlers && REAL(_Fork) && program_has_one_thread())
        return _Fork();
    return REAL(fork)();
}

bool fork_may_lack_our_place(int error)
{
    return error == EAGAIN && process_can_start_over();
}

WRAPPER pid_t fork(void)
{
    pid_t child = fork_once();
    if (child < 0 && fork_may_lack_our_place(errno)) {
        process_suspend(REASON_RESOURCES);
        child = fork_once();
        process_resume();
    }
    return child;
}
ALSO_WRAPS(__fork, fork);

struct entry {
    int (*function)(void *);
    void *argument;
};

static int enter_child(void *argument)
{
    const struct entry *entry = argument;
    fork_finish(true);
    int status = entry->function(entry->argument);
    finish();
    return status;
}

WRAPPER int clone(int (*function)(void *), void *stack, int flags, void *argument, ...)
{
    va_list rest;
    va_start(rest, argument);
    void *parent_id = va_arg(rest, void *), *tls = va_arg(rest, void *), *child_id = va_arg(rest, void *);
    va_end(rest);
    __typeof__(clone) *real = REAL(clone);
    if (!function || !fork_prepare((unsigned)flags))
        return real(function, stack, flags, argument, parent_id, tls, child_id);
    int child = real(enter_child, stack, flags, &(struct entry){function, argument}, parent_id, tls, child_id);
    fork_finish(false);
    return child;
}
ALSO_WRAPS(__clone, clone);

/* vfork returns twice on one stack. */
TAIL_CALL_WRAPPER(vfork, choose_vfork);
TAIL_CALL_WRAPPER(__vfork, choose_vfork);
void *choose_vfork(void *arguments[3], const void *caller)
{
    (void)arguments, (void)caller;
    process_before_vfork();
    return REAL(vfork);
}

/* Its parent ends inside libc, without returning anything or letting go. */
WRAPPER int daemon(int keeps_folder, int keeps_streams)
{
    process_suspend(REASON_SHARED);
    long parent = SYS(getpid);
    int result = REAL(daemon)(keeps_folder, keeps_streams);
    control_lock();
    if (SYS(getpid) != parent)
        share_forget_parent();
    control_unlock();
    process_resume();
    return result;
}

WRAPPER void _exit(int status)
{
    finish();
    REAL(_exit)(status);
    __builtin_unreachable();
}

WRAPPER void _Exit(int status)
{
    _exit(status);
}

WRAPPER void quick_exit(int status)
{
    finish();
    REAL(quick_exit)(status);
    __builtin_unreachable();
}
