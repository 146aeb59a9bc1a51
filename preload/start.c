#include "preload/start.h"

#include "common/input/environment.h"
#include "conf/conf.h"
#include "preload/table/pass.h"
#include "preload/table/table.h"
#include "sdp_core/base/deferral.h"
#include "sdp_core/base/own_fd.h"
#include "sdp_core/process/fatal.h"
#include "sdp_core/process/memory_index.h"
#include "sdp_core/process/process.h"

__attribute__((used)) static struct memory_index memory_index = {
    .mark = MEMORY_INDEX_MARK,
    .release = SDP_VERSION,
    .connection_size = sizeof(struct connection),
    .table_size = &connection_table.size,
    .table_slots = &connection_table.slots,
    .stats = &process_stats,
    .totals = &totals,
    .mailbox = &mailbox,
    .own_fd_lowest = &own_fd_lowest,
};

__attribute__((constructor)) static void at_load(int argc, char **argv, char **environment)
{
    (void)argc;
    environment_capture(argv, environment);
    process_begin();
    pass_take_standard_input();
}

__attribute__((destructor)) void finish(void)
{
    /* With signals deferred this is a crash handler's exit, and our locks may be held. */
    if (connection_table.size && !deferral.depth && !is_vfork_child())
        process_leave(true);
    fatal_defer_to_others(0);
}
