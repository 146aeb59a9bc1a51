#include "preload/main_thread.h"

#include <pthread.h>

#include "preload/sandbox.h"
#include "preload/table/table.h"
#include "sdp_core/base/sys.h"
#include "sdp_core/connection/move.h"
#include "sdp_core/process/process.h"

/* Its destructor runs however libc ends a thread: by pthread_exit, thrd_exit, a cancellation, or a return from the
 * function of a thread that forked. */
static pthread_key_t key;
static bool has_key;

void thread_ends(void)
{
    if (process_is_confined() || SYS(gettid) != SYS(getpid))
        return;
    for (int fd = 0; (unsigned)fd < connection_table.size; fd++) {
        struct connection *c = connection_at(fd);
        if (c && !c->tcp_only)
            stream_because(&c->stream, REASON_UNUSUAL_CALL, MAIN_THREAD_ENDED);
    }
    stay_on_tcp(REASON_UNUSUAL_CALL);
}

static void destroy_key(void *unused)
{
    (void)unused;
    thread_ends();
}

void main_thread_begins(void)
{
    if (has_key)
        pthread_setspecific(key, &key);
}

__attribute__((constructor)) static void at_load(void)
{
    has_key = !pthread_key_create(&key, destroy_key);
    main_thread_begins();
    pthread_atfork(NULL, NULL, main_thread_begins);
}
