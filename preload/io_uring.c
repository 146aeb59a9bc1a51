/* A shared liburing shows us each request before the kernel gets it, so only the sockets that a request names have to
 * return. Any other ring keeps the whole process on TCP. */
#include "preload/io_uring.h"

#include "preload/libc/newer.h"
#include "preload/libc/real.h"
#include "preload/libc/symbols.h"
#include "preload/sandbox.h"
#include "preload/table/track.h"
#include "sdp_core/base/control.h"
#include "sdp_core/connection/io_rings.h"
#include "sdp_core/process/process.h"

/* A later liburing may submit by a call that is not wrapped here. */
enum { NEWEST_MINOR_VERSION = 12 };

/* The kernel's, whose header is too new to build with. */
enum { SETUP_SQE128 = 1 << 10, FIRST_UNKNOWN_SETUP = 1 << 18, REQUEST_FIXED_FILE = 1, REQUEST_SIZE = 64 };
enum { FEATURE_TIMEOUT_ARGUMENT = 1 << 8 };
enum { OP_SENDMSG = 9, OP_EPOLL_CTL = 29, OP_SPLICE = 30, OP_TEE = 33, FIRST_UNKNOWN_OP = 40 };

struct request {
    uint8_t opcode, flags;
    uint16_t priority;
    int32_t fd;
};

/* The head of struct io_uring. Inline functions use it, so it is fixed for liburing.so.2. */
struct liburing {
    unsigned *kernel_head, *kernel_tail, *mask, *other_words[4];
    const char *requests;
    unsigned head, tail; /* of the requests that the kernel has not been shown */
    uint64_t rest_of_the_queues[15];
    unsigned flags;
    int fd;
    unsigned features;
};

_Static_assert(offsetof(struct liburing, flags) == 192, "liburing's layout");

/* None of these calls has more arguments, and all are passed in registers. */
#define PARAMETERS long a, long b, long c, long d, long e, long f
#define ARGUMENTS a, b, c, d, e, f
typedef int liburing_call(PARAMETERS);

static atomic_bool has_seen_ring, has_unseen_ring;

/* The object that this thread is calling under the control lock. liburing calls itself through our wrappers, and those
 * must not wait for the loader's lock: a constructor that holds it may be waiting for ours. */
static _Thread_local const struct link_map *setting_up;

struct search {
    const char *name;
    void *found;
};

/* dl_iterate_phdr serves only to keep objects from being unloaded meanwhile. */
static int search_locked(struct dl_phdr_info *info, size_t size, void *argument)
{
    (void)info, (void)size;
    struct search *search = argument;
    search->found = symbol_after(object_of_library(), search->name);
    return 1;
}

static int missing(PARAMETERS)
{
    (void)a, (void)b, (void)c, (void)d, (void)e, (void)f;
    return -ENOSYS;
}

/* A plug-in may have loaded liburing for itself, where RTLD_NEXT does not look, and may unload it again. */
static liburing_call *find_call(void *_Atomic *cache, const char *name)
{
    void *known = *cache;
    if (LIKELY(known) || (setting_up && (known = symbol_in(setting_up, name))))
        return known;
    int saved = errno;
    struct search search = {name, NULL};
    dl_iterate_phdr(search_locked, &search);
    if (search.found)
        dlopen(object_at(search.found)->l_name, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
    errno = saved;
    *cache = search.found;
    return search.found ?: (void *)missing;
}

#define NEXT(name)                  \
    (__extension__({                \
        static void *_Atomic cache; \
        find_call(&cache, #name);   \
    }))

static void stay_on_tcp_for_a_ring(void)
{
    if (has_unseen_ring || deferral.depth) /* liburing may call itself, from within set_up */
        return;
    stay_on_tcp(REASON_IO_URING);
    has_unseen_ring = true;
}

/* Otherwise the ring may have another layout. */
static bool is_seeing(void)
{
    return has_seen_ring && !has_unseen_ring;
}

static bool is_denied(void)
{
    return !process_is_confined() && conf_settings()->deny_io_uring;
}

long io_uring_system_call(long number, const long a[6])
{
    bool sets_up = number == SYS_io_uring_setup;
    if (sets_up && is_denied())
        return libc_result(-ENOSYS);
    if (!sets_up && (unsigned)a[1])
        stay_on_tcp_for_a_ring();
    long result = sys_call(number, a[0], a[1], a[2], a[3], a[4], a[5]);
    if (sets_up && result >= 0)
        stay_on_tcp_for_a_ring();
    return libc_result(result);
}

/* From 2.2 on, which has that submission, it makes its system calls itself. */
static bool is_known_liburing(const struct link_map *object)
{
    int (*minor_version)(void) = symbol_in(object, "io_uring_minor_version"); /* since 2.4 */
    return strstr(object->l_name, "liburing.so.2") && symbol_in(object, "io_uring_submit_and_wait_timeout") &&
           (!minor_version || minor_version() <= NEWEST_MINOR_VERSION);
}

/* Under the lock, so that the survey of descriptors does not meet the ring before it is noted. `b` is the ring. */
static int set_up(liburing_call *real, PARAMETERS)
{
    const struct liburing *ring = (const void *)b;
    if (real == missing || is_denied())
        return -ENOSYS;
    if (process_is_confined() || setting_up)
        return real(ARGUMENTS);
    const struct link_map *object = object_at(real);
    bool is_known = is_known_liburing(object);
    control_lock();
    setting_up = object;
    int result = real(ARGUMENTS);
    setting_up = NULL;
    bool is_unseen = result >= 0 && !(is_known && ring->flags < FIRST_UNKNOWN_SETUP && io_rings_add(ring->fd));
    has_seen_ring |= result >= 0 && !is_unseen;
    control_unlock();
    if (is_unseen)
        stay_on_tcp_for_a_ring();
    return result;
}

static bool names_only_its_fd(const struct request *request)
{
    uint8_t op = request->opcode;
    return !(request->flags & REQUEST_FIXED_FILE) && op < FIRST_UNKNOWN_OP && op != OP_SENDMSG && op != OP_EPOLL_CTL &&
           op != OP_SPLICE && op != OP_TEE;
}

static void examine_requests(const struct liburing *ring)
{
    for (unsigned at = ring->head; at != ring->tail; at++) {
        size_t size = ring->flags & SETUP_SQE128 ? 2 * REQUEST_SIZE : REQUEST_SIZE;
        const struct request *request = (const void *)(ring->requests + (at & *ring->mask) * size);
        /* A request on an epoll set also waits for the sockets that join it later. */
        if (names_only_its_fd(request) && !epoll_set_at(request->fd))
            hand_over(request->fd, REASON_IO_URING);
        else
            stay_on_tcp_for_a_ring();
    }
}

#define SETS_UP(name)                         \
    WRAPPER int name(PARAMETERS)              \
    {                                         \
        return set_up(NEXT(name), ARGUMENTS); \
    }

SETS_UP(io_uring_queue_init)
SETS_UP(io_uring_queue_init_params)
SETS_UP(io_uring_queue_init_mem)

WRAPPER void io_uring_queue_exit(struct liburing *ring)
{
    liburing_call *real = NEXT(io_uring_queue_exit);
    control_lock();
    if (is_seeing())
        io_rings_remove(ring->fd);
    real((long)ring, 0, 0, 0, 0, 0);
    control_unlock();
}

#define SUBMITS(name)                          \
    WRAPPER int name(PARAMETERS)               \
    {                                          \
        if (is_seeing())                       \
            examine_requests((const void *)a); \
        return NEXT(name)(ARGUMENTS);          \
    }

SUBMITS(io_uring_submit)
SUBMITS(io_uring_submit_and_get_events)
SUBMITS(io_uring_submit_and_wait)
SUBMITS(io_uring_submit_and_wait_min_timeout)
SUBMITS(io_uring_submit_and_wait_reg)
SUBMITS(io_uring_submit_and_wait_timeout)

/* Before Linux 5.11 a timeout is a request, and takes the others with it. Later another thread may be adding some. */
#define WAITS(name)                                                      \
    WRAPPER int name(PARAMETERS)                                         \
    {                                                                    \
        const struct liburing *ring = (const void *)a;                   \
        if (is_seeing() && !(ring->features & FEATURE_TIMEOUT_ARGUMENT)) \
            examine_requests(ring);                                      \
        return NEXT(name)(ARGUMENTS);                                    \
    }

WAITS(io_uring_wait_cqe_timeout)
WAITS(io_uring_wait_cqes)
WAITS(io_uring_wait_cqes_min_timeout)

/* With these three the program fills the kernel's queue itself. */
WRAPPER int io_uring_setup(PARAMETERS)
{
    int ring = is_denied() ? -ENOSYS : NEXT(io_uring_setup)(ARGUMENTS);
    if (ring >= 0)
        stay_on_tcp_for_a_ring();
    return ring;
}

#define ENTERS(name)                  \
    WRAPPER int name(PARAMETERS)      \
    {                                 \
        if ((unsigned)b)              \
            stay_on_tcp_for_a_ring(); \
        return NEXT(name)(ARGUMENTS); \
    }

ENTERS(io_uring_enter)
ENTERS(io_uring_enter2)
