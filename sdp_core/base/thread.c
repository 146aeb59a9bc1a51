#include "sdp_core/base/thread.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>

#include "sdp_core/base/clock.h"
#include "sdp_core/base/sys.h"

/* The deepest calls are the loader's and libibverbs', when the verbs path opens its devices. */
enum { STACK_SIZE = 256 << 10 };

static size_t stack_size; /* 0: libc's default */

void thread_prepare(void)
{
    /* glibc takes the program's thread-local variables out of the stack, and only this call knows their size. */
    size_t (*least_stack)(const pthread_attr_t *) = dlsym(RTLD_DEFAULT, "__pthread_get_minstack");
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    if (least_stack)
        stack_size = least_stack(&attributes) + STACK_SIZE;
    else
        dlerror(); /* the program must not find our error */
    pthread_attr_destroy(&attributes);
}

bool thread_start(void *(*function)(void *), void *argument)
{
    int saved = errno;
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    if (stack_size)
        pthread_attr_setstacksize(&attributes, stack_size);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool started = !pthread_create(&thread, &attributes, function, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    errno = saved;
    return started;
}

void thread_await_end(long id, uint64_t span)
{
    for (uint64_t deadline = clock_now() + span; !SYS(tgkill, SYS(getpid), id, 0) && clock_now() < deadline;)
        sys_sleep(10 * MICROSECOND);
}
