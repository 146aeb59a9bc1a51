/* libibverbs, loaded on first need. Posting and polling are inline in its header, and need no entry here. */
#ifndef SDP_CM_IBVERBS_H
#define SDP_CM_IBVERBS_H

#include <infiniband/verbs.h>

#include "common/loader/library.h"
#include "sdp_core/base/service.h"

/* The header hides this function behind a macro. */
#undef ibv_query_port

// clang-format off
#define IBVERBS_CALLS(X)                                                                                  \
    X(ibv_get_device_list) X(ibv_free_device_list) X(ibv_open_device) X(ibv_close_device)                 \
    X(ibv_query_device) X(ibv_query_port) X(_ibv_query_gid_table) X(ibv_query_pkey)                       \
    X(ibv_get_async_event) X(ibv_ack_async_event) X(ibv_is_fork_initialized) X(ibv_fork_init)             \
    X(ibv_alloc_pd) X(ibv_dealloc_pd) X(ibv_reg_mr_iova2) X(ibv_dereg_mr)                                 \
    X(ibv_create_comp_channel) X(ibv_destroy_comp_channel) X(ibv_get_cq_event) X(ibv_ack_cq_events)       \
    X(ibv_create_cq) X(ibv_destroy_cq) X(ibv_create_srq) X(ibv_modify_srq) X(ibv_destroy_srq)             \
    X(ibv_create_qp) X(ibv_modify_qp) X(ibv_destroy_qp) X(ibv_create_ah) X(ibv_destroy_ah)
// clang-format on

extern struct ibverbs {
    IBVERBS_CALLS(LIBRARY_POINTER)
    bool fork_is_safe; /* the kernel keeps registered pages in place across a fork, so the program's own may be */
    atomic_bool is_loaded;
} ibverbs;

/* Once, under no lock. */
bool ibverbs_load(void);

/* For a descriptor that an RDMA library keeps in *home: moves it out of the program's way, makes it non-blocking, and
 * watches a copy. */
bool watch_library_fd(struct watch *watch, int *home);

/* A completion channel for the service thread to watch, or NULL. */
struct ibv_comp_channel *cq_events_open(struct ibv_context *context, struct watch *watch);
void cq_events_take(struct ibv_comp_channel *events);
void cq_events_close(struct ibv_comp_channel *events, struct watch *watch);

/* Queues take turns at the adapter's interrupt vectors, and processes begin at different ones. */
struct ibv_cq *cq_create(struct ibv_context *context, unsigned size, struct ibv_comp_channel *events);

/* Unlike the function ibv_reg_mr, this takes IBV_ACCESS_RELAXED_ORDERING, and drops it where the kernel lacks it. */
static inline struct ibv_mr *memory_register(struct ibv_pd *domain, void *bytes, size_t size, unsigned access)
{
    return ibverbs.ibv_reg_mr_iova2(domain, bytes, size, (uintptr_t)bytes, access);
}

/* Zeroed pages to register, which a forked child does not get; NULL if memory is out. Free them with pages_give. */
void *pages_for_adapter(size_t size);

#endif
