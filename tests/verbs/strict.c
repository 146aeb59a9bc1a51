/* Stands in front of libibverbs, and aborts on what adapters refuse and Soft-RoCE forgives. Variables add to that:
 *
 *   STRICT_REPORT              prints each queue's shape, and at exit the work requests and zero-copy's regions
 *   STRICT_FAIL_AFTER=N        the request after N fails, half a second late
 *   STRICT_STOP_AT_OFFER       stops the process, once, when it has offered or accepted a zero-copy transfer
 *   STRICT_STOP_AT_WRITE       the same, just before it posts the bytes or sees them arrive
 *   STRICT_STOP_AT_QUEUE_PAIR  the same, as it creates its first
 *   STRICT_REGISTRATION_PRICE  see price.h
 *   STRICT_REFUSE_EVERY=N      each Nth registration for zero-copy fails
 *   STRICT_SLOW_FILE=PATH      once that exists, registering blocks for 1.5 s
 *   STRICT_SLOW_LOAD           the first list of devices takes 10 s, under a lock as in libibverbs */
#include <dlfcn.h>
#include <fcntl.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/verbs/price.h"

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

enum {
    MAX_INLINE = 128,
    GRANTED_INLINE = 96,
    VECTORS = 64,
    MAX_SCATTER = 4,
    BUCKETS = 1024,
    LARGEST_COPIED_WRITE = 64 << 10
};

enum { LARGEST_ORDERED_REGION = 256 << 10 }; /* a ring of the default size */

struct queue_pair {
    struct queue_pair *next;
    struct ibv_qp *qp;
    struct ibv_qp_cap shape;
    unsigned long posted, freed;
    uint64_t slots[]; /* work request ids */
};

struct completion_queue {
    long room;
    struct ibv_srq *fed_by;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct queue_pair *by_number[BUCKETS];
static struct ibv_context_ops provider;
static unsigned long requests, signalled;
static _Atomic long posts_until_failure = -1;
/* Of the main thread's regions. */
static size_t largest_region;
static unsigned registrations, regions, most_regions;

static _Thread_local bool stops_at_next_poll;

static void require(bool condition, const char *rule)
{
    if (condition)
        return;
    dprintf(STDERR_FILENO, "strict: %s\n", rule);
    abort();
}

static bool is_doomed(void)
{
    return posts_until_failure >= 0 && posts_until_failure-- == 0;
}

static void stop(void)
{
    dprintf(STDERR_FILENO, "strict: stopping\n");
    raise(SIGSTOP);
}

static void stop_at_write(uint32_t length)
{
    static _Atomic bool has_stopped;
    if (length > LARGEST_COPIED_WRITE && !has_stopped && getenv("STRICT_STOP_AT_WRITE")) {
        has_stopped = true;
        stop();
    }
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *first, struct ibv_send_wr **refused)
{
    struct queue_pair *pair = qp->qp_context;
    if (is_doomed()) {
        usleep(500000);
        *refused = first;
        return EIO;
    }
    stop_at_write(first->num_sge ? first->sg_list->length : 0);
    pthread_mutex_lock(&mutex);
    for (const struct ibv_send_wr *request = first; request; request = request->next) {
        size_t length = 0;
        require(request->num_sge <= (int)pair->shape.max_send_sge, "too many scatter entries");
        for (int i = 0; i < request->num_sge; i++) {
            require(request->sg_list[i].length, "an empty scatter entry means 2 GiB");
            length += request->sg_list[i].length;
        }
        require(!(request->send_flags & IBV_SEND_INLINE) || length <= pair->shape.max_inline_data, "too much inline");
        require(pair->posted - pair->freed < pair->shape.max_send_wr, "no send slot is free");
        pair->slots[pair->posted++ % pair->shape.max_send_wr] = request->wr_id;
        requests++;
        signalled += !!(request->send_flags & IBV_SEND_SIGNALED);
    }
    pthread_mutex_unlock(&mutex);
    return provider.post_send(qp, first, refused);
}

/* A polled completion frees the slots up to its own. */
static void free_slots(struct ibv_cq *cq, const struct ibv_wc *done)
{
    struct queue_pair *pair = by_number[done->qp_num % BUCKETS];
    while (pair && (pair->qp->qp_num != done->qp_num || pair->qp->send_cq != cq))
        pair = pair->next;
    for (unsigned long number = pair ? pair->freed : 0; pair && number < pair->posted; number++) {
        if (pair->slots[number % pair->shape.max_send_wr] == done->wr_id) {
            pair->freed = number + 1;
            return;
        }
    }
}

static int poll_cq(struct ibv_cq *cq, int most, struct ibv_wc *done)
{
    if (stops_at_next_poll) {
        stops_at_next_poll = false;
        stop();
    }
    int count = provider.poll_cq(cq, most, done);
    for (int i = 0; i < count; i++) {
        if (done[i].status == IBV_WC_SUCCESS && done[i].opcode & IBV_WC_RECV) {
            stop_at_write(done[i].byte_len);
            continue;
        }
        pthread_mutex_lock(&mutex);
        free_slots(cq, &done[i]);
        pthread_mutex_unlock(&mutex);
    }
    return count;
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *first, struct ibv_recv_wr **refused)
{
    for (const struct ibv_recv_wr *request = first; request; request = request->next)
        require(request->num_sge > 0, "a shared receive is bare of scatter entries");
    return provider.post_srq_recv(srq, first, refused);
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    struct ibv_context *context = REAL(ibv_open_device)(device);
    if (context) {
        require(!provider.poll_cq || provider.poll_cq == context->ops.poll_cq, "this layer serves one provider");
        provider = context->ops;
        context->ops.post_send = post_send;
        context->ops.poll_cq = poll_cq;
        context->ops.post_srq_recv = post_srq_recv;
        context->num_comp_vectors = VECTORS;
    }
    return context;
}

/* STRICT_MAX_QP makes the adapter a small one. */
int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *limits)
{
    int error = REAL(ibv_query_device)(context, limits);
    const char *max_qp = getenv("STRICT_MAX_QP");
    if (max_qp)
        limits->max_qp = (int)strtol(max_qp, NULL, 10);
    return error;
}

/* Only zero-copy registers memory on the program's own thread. */
static bool is_for_zcopy(void)
{
    return syscall(SYS_gettid) == getpid();
}

static bool admits_zcopy_region(size_t size)
{
    const char *every = getenv("STRICT_REFUSE_EVERY");
    if (every && ++registrations % strtoul(every, NULL, 10) == 0) {
        errno = ENOMEM;
        return false;
    }
    largest_region = size > largest_region ? size : largest_region;
    most_regions += ++regions > most_regions;
    return true;
}

int ibv_dereg_mr(struct ibv_mr *region)
{
    regions -= regions && is_for_zcopy();
    return REAL(ibv_dereg_mr)(region);
}

struct ibv_device **ibv_get_device_list(int *count)
{
    static pthread_mutex_t listing = PTHREAD_MUTEX_INITIALIZER;
    static bool has_listed;
    if (getenv("STRICT_SLOW_LOAD")) {
        pthread_mutex_lock(&listing);
        sleep(has_listed ? 0 : 10);
        has_listed = true;
        pthread_mutex_unlock(&listing);
    }
    return REAL(ibv_get_device_list)(count);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *domain, void *bytes, size_t size, uint64_t address, unsigned access)
{
    static bool has_stopped;
    if (is_for_zcopy() && !admits_zcopy_region(size))
        return NULL;
    const char *slow_file = getenv("STRICT_SLOW_FILE");
    if (slow_file && !faccessat(AT_FDCWD, slow_file, F_OK, 0))
        usleep(1500000);
    pay(getenv("STRICT_REGISTRATION_PRICE"), size);
    if (is_for_zcopy() && !has_stopped && getenv("STRICT_STOP_AT_OFFER"))
        has_stopped = stops_at_next_poll = true;
    bool is_relaxed = access & IBV_ACCESS_RELAXED_ORDERING;
    require(!is_relaxed || !(access & IBV_ACCESS_REMOTE_READ), "a read of a relaxed region shows no order");
    require(is_relaxed || size < LARGEST_ORDERED_REGION, "bulk without relaxed ordering is slow");
    return REAL(ibv_reg_mr_iova2)(domain, bytes, size, address, access);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int size, void *unused, struct ibv_comp_channel *channel,
                             int vector)
{
    (void)unused;
    require(vector >= 0 && vector < VECTORS, "no such interrupt vector");
    if (getenv("STRICT_REPORT"))
        dprintf(STDERR_FILENO, "strict: completion queue on vector %d\n", vector);
    struct ibv_cq *cq = REAL(ibv_create_cq)(context, size, NULL, channel, 0);
    if (cq) {
        struct completion_queue *queue = cq->cq_context = calloc(1, sizeof *queue);
        queue->room = size;
    }
    return cq;
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
    free(cq->cq_context);
    int error = REAL(ibv_destroy_cq)(cq);
    require(error != EBUSY, "a completion queue is destroyed while in use");
    return error;
}

struct ibv_srq *ibv_create_srq(struct ibv_pd *domain, struct ibv_srq_init_attr *wanted)
{
    wanted->srq_context = (void *)(uintptr_t)wanted->attr.max_wr;
    return REAL(ibv_create_srq)(domain, wanted);
}

/* Failed requests complete even when unsignalled, so each slot needs an entry. */
static void reserve_completions(const struct queue_pair *pair, long sign)
{
    struct ibv_qp *qp = pair->qp;
    struct completion_queue *sends = qp->send_cq->cq_context, *receives = qp->recv_cq->cq_context;
    sends->room -= sign * pair->shape.max_send_wr;
    receives->room -= sign * pair->shape.max_recv_wr;
    if (qp->srq && receives->fed_by != qp->srq) {
        receives->fed_by = qp->srq;
        receives->room -= (long)(uintptr_t)qp->srq->srq_context;
    }
    require(sends->room >= 0 && receives->room >= 0, "a completion queue can overrun");
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *domain, struct ibv_qp_init_attr *wanted)
{
    static bool has_stopped;
    if (!has_stopped && getenv("STRICT_STOP_AT_QUEUE_PAIR")) {
        has_stopped = true;
        stop();
    }
    struct ibv_qp_cap shape = wanted->cap;
    if (shape.max_inline_data > MAX_INLINE || shape.max_send_sge > MAX_SCATTER || shape.max_recv_sge > MAX_SCATTER) {
        errno = EINVAL;
        return NULL;
    }
    struct ibv_qp *qp = REAL(ibv_create_qp)(domain, wanted);
    if (!qp)
        return NULL;
    if (shape.max_inline_data > GRANTED_INLINE) /* as hns does, with no error */
        shape.max_inline_data = wanted->cap.max_inline_data = GRANTED_INLINE;
    if (getenv("STRICT_REPORT"))
        dprintf(STDERR_FILENO, "strict: queue pair of depth %u, inline %u\n", shape.max_send_wr, shape.max_inline_data);
    struct queue_pair *pair = qp->qp_context = calloc(1, sizeof *pair + shape.max_send_wr * sizeof(uint64_t));
    pthread_mutex_lock(&mutex);
    *pair = (struct queue_pair){by_number[qp->qp_num % BUCKETS], qp, shape, 0, 0};
    by_number[qp->qp_num % BUCKETS] = pair;
    reserve_completions(pair, 1);
    pthread_mutex_unlock(&mutex);
    return qp;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
    struct queue_pair *pair = qp->qp_context, **place = &by_number[qp->qp_num % BUCKETS];
    pthread_mutex_lock(&mutex);
    while (*place != pair)
        place = &(*place)->next;
    *place = pair->next;
    reserve_completions(pair, -1);
    pthread_mutex_unlock(&mutex);
    free(pair);
    return REAL(ibv_destroy_qp)(qp);
}

static void forked(void)
{
    pthread_mutex_init(&mutex, NULL);
}

__attribute__((constructor)) static void begin(void)
{
    const char *fail_after = getenv("STRICT_FAIL_AFTER");
    if (fail_after)
        posts_until_failure = strtol(fail_after, NULL, 10);
    pthread_atfork(NULL, NULL, forked);
}

__attribute__((destructor)) static void end(void)
{
    if (getenv("STRICT_REPORT"))
        dprintf(STDERR_FILENO, "strict: %lu requests, %lu signalled\n", requests, signalled);
    if (getenv("STRICT_REPORT") && most_regions)
        dprintf(STDERR_FILENO, "strict: the program's bytes were registered %zu at a time, %u regions at once\n",
                largest_region, most_regions);
}
