/* The functions that we wrap, as the next library defines them. */
#ifndef SDP_PRELOAD_LIBC_REAL_H
#define SDP_PRELOAD_LIBC_REAL_H

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "sdp_core/base/sys.h"

/* gcc wants an alias to have the attributes that libc's header gives its target. */
#if __GNUC__ >= 9
#define LIKE(function) , copy(function)
#else
#define LIKE(function)
#endif

#define WRAPPER __attribute__((visibility("default")))
#define ALSO_WRAPS(name, wrapper) WRAPPER __typeof__(wrapper)(name) __attribute__((alias(#wrapper) LIKE(wrapper)))
#define OUT_OF_LINE __attribute__((noinline))

struct real {
    const char *name;
    void *_Atomic address;
};

void *real_resolve(struct real *real);

/* So that no later call needs dlsym, which is unsafe in a signal handler or a sandbox. */
void real_resolve_all(void);

/* Whether the object defines any function that a wrapper calls. */
struct link_map;
bool real_any_is_in(const struct link_map *object);

/* For the loader's own calls, and those made when dlsym could deadlock. The first use fills `cache`. */
void *real_without_dlsym(void *_Atomic *cache, const char *name);
__typeof__(dlsym) *real_dlsym(void);

static inline void *real_address(struct real *real)
{
    void *address = atomic_load_explicit(&real->address, memory_order_relaxed);
    return LIKELY(address) ? address : real_resolve(real);
}

/* Looked up at first use, so it works before our constructor, and costs nothing at load. */
#define REAL(function)                                                                          \
    (__extension__({                                                                            \
        static struct real real __attribute__((section("sdp_real"), used)) = {#function, NULL}; \
        (__typeof__(function) *)real_address(&real);                                            \
    }))

__attribute__((cold)) long libc_failure(long negative_errno);

/* Turns a negative errno into libc's way of failing. */
static inline long libc_result(long result)
{
    return LIKELY(result >= 0 || result < -4095) ? result : libc_failure(result);
}

#endif
