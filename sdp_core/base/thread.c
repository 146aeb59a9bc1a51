#include "sdp_core/base/thread.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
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

/* The new thread has our stack pointer, so it must work from registers alone. */
static long clone_for_call(long flags, _Atomic uint32_t *cleared, long call, long a, long b, long c)
{
#if defined(__x86_64__)
    long result = SYS_clone;
    register long r10 __asm__("r10") = (long)cleared, r8 __asm__("r8") = b, r9 __asm__("r9") = call;
    __asm__ volatile("syscall\n test %%rax, %%rax\n jnz 1f\n"
                     "mov %[call], %%rax\n mov %[a], %%rdi\n mov %[b], %%rsi\n xor %%r10d, %%r10d\n syscall\n"
                     "mov %[exit], %%eax\n xor %%edi, %%edi\n syscall\n1:"
                     : "+&a"(result)
                     : "D"(flags), "S"(0L), "d"(c),
                       "r"(r10), [call] "r"(r9), [a] "b"(a), [b] "r"(r8), [exit] "i"(SYS_exit)
                     : "rcx", "r11", "memory");
#else
    register long result __asm__("x0") = flags;
    register long x1 __asm__("x1") = 0, x2 __asm__("x2") = c, x3 __asm__("x3") = 0, x4 __asm__("x4") = (long)cleared;
    register long x5 __asm__("x5") = call, x6 __asm__("x6") = a, x7 __asm__("x7") = b, x8 __asm__("x8") = SYS_clone;
    __asm__ volatile("svc 0\n cbnz x0, 1f\n mov x8, x5\n mov x0, x6\n mov x1, x7\n svc 0\n"
                     "mov x8, %[exit]\n mov x0, 0\n svc 0\n1:"
                     : "+r"(result)
                     : "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5), "r"(x6), "r"(x7), "r"(x8), [exit] "i"(SYS_exit)
                     : "memory");
#endif
    return result;
}

long thread_for_one_call(long flags, _Atomic uint32_t *is_busy, long call, long a, long b, long c)
{
    uint64_t all = UINT64_MAX, before = 0;
    flags |= CLONE_VM | CLONE_FS | CLONE_SIGHAND | CLONE_THREAD | CLONE_SYSVSEM | (is_busy ? CLONE_CHILD_CLEARTID : 0);
    if (is_busy)
        *is_busy = true;
    SYS(rt_sigprocmask, SIG_SETMASK, &all, &before, sizeof all);
    long id = clone_for_call(flags, is_busy, call, a, b, c);
    SYS(rt_sigprocmask, SIG_SETMASK, &before, NULL, sizeof all);
    if (is_busy && id < 0)
        *is_busy = false;
    return id;
}

void thread_await_end(long id, uint64_t span)
{
    for (uint64_t deadline = clock_now() + span; !SYS(tgkill, SYS(getpid), id, 0) && clock_now() < deadline;)
        sys_sleep(10 * MICROSECOND);
}
