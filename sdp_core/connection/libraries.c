#include "sdp_core/connection/libraries.h"

#include "common/keys/hmac.h"
#include "sdp_core/base/blocking.h"
#include "sdp_core/base/deferral.h"
#include "sdp_core/base/fd_gate.h"
#include "sdp_core/base/seccomp.h"
#include "sdp_core/cm/manager.h"
#include "sdp_core/verbs/handshake.h"

enum { RDMA = 1, NETTLE = 2 };

static void load(struct blocking_call *call);
static void note_loaded(struct blocking_call *call);

static struct blocking_call loading = {.run = load, .done = note_loaded};
static unsigned tried, missing;

static void load(struct blocking_call *call)
{
    (void)call;
    deferral_enter(); /* or the wrappers would take these look-ups for the program's */
    if (missing & NETTLE)
        hmac_load();
    if (missing & RDMA && ibverbs_load() && allowed_managers() & 1U << MANAGER_CMA)
        cma_load();
    deferral_leave();
    fd_gate_end_loading();
}

static void note_loaded(struct blocking_call *call)
{
    (void)call;
    tried |= missing;
}

static unsigned needs_of(const struct connection *c)
{
    const struct preference *allowed = &c->policy.decision.transports;
    bool has_rdma = memchr(allowed->items, TRANSPORT_VERBS, allowed->count) && !seccomp_forbids(CALLS_OF_VERBS) &&
                    (tried & RDMA || kernel_has_rdma_device());
    bool proves_key = c->stream.rendezvous.trust != TRUST_HOSTS && (has_rdma || conf_settings()->shm_folder);
    return (has_rdma ? RDMA : 0U) | (proves_key ? NETTLE : 0U);
}

bool libraries_are_loaded(const struct connection *c)
{
    unsigned lacks = rendezvous_is_local(&c->stream.rendezvous) ? 0 : needs_of(c) & ~tried;
    if (lacks && !loading.is_pending) {
        missing = lacks;
        fd_gate_begin_loading();
        blocking_begin(&loading);
    }
    return !lacks;
}

void libraries_forked(void)
{
    /* The fork could not wait for the load to end, so libibverbs may be locked for ever here. */
    if (fd_gate_is_loading())
        tried |= missing & RDMA;
    loading.is_pending = false;
}
