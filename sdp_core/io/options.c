#include "sdp_core/io/options.h"

#include <fcntl.h>
#include <linux/tcp.h>

#include "sdp_core/base/clock.h"
#include "sdp_core/base/deferral.h"
#include "sdp_core/connection/claim.h"
#include "sdp_core/connection/obstacle.h"
#include "sdp_core/connection/return.h"
#include "sdp_core/stream/drive.h"

static uint64_t timeout_of(int fd, int name)
{
    struct timeval value = {0};
    SYS(getsockopt, fd, SOL_SOCKET, name, &value, &(socklen_t){sizeof value});
    return value.tv_sec || value.tv_usec ? clock_span(value.tv_sec, value.tv_usec * 1000) : NEVER;
}

uint64_t options_timeout(struct stream *s, bool sending)
{
    struct blocking *blocking = &s->blocking;
    if (UNLIKELY(!(blocking->known & 1U << sending))) {
        lock_take(&s->in.lock);
        bool blocks = !(SYS(fcntl, s->fd, F_GETFL) & O_NONBLOCK);
        blocking->timeouts[sending] = blocks ? timeout_of(s->fd, sending ? SO_SNDTIMEO : SO_RCVTIMEO) : 0;
        if (s->channel && s->machine.cause != REASON_SHARED) /* otherwise another process may change them */
            blocking->known |= 1U << sending;
        lock_drop(&s->in.lock);
    }
    return blocking->timeouts[sending];
}

void options_flags_changed(struct stream *s, bool is_nonblocking)
{
    s->blocking.was_turned_off = is_nonblocking;
    deferral_enter();
    lock_take(&s->in.lock);
    s->blocking.known = 0;
    lock_drop(&s->in.lock);
    deferral_leave();
}

bool options_has_inq(struct connection *c)
{
    if (UNLIKELY(c->inq == INQ_UNKNOWN))
        c->inq = sys_option(c->stream.fd, IPPROTO_TCP, TCP_INQ, false) ? INQ_ON : INQ_OFF;
    return c->inq == INQ_ON;
}

static long set_locked(struct stream *s, int level, int name, const void *value, socklen_t size)
{
    long result = overrides_set_option(&s->overrides, s->fd, level, name, value, size);
    if (level == SOL_SOCKET && name == SO_SNDBUF && !result) {
        s->send_buffer = (size_t)sys_option(s->fd, SOL_SOCKET, SO_SNDBUF, 0);
        if (s->channel)
            drive_size_window(s);
    }
    if (level == SOL_SOCKET)
        s->blocking.known = 0;
    return result;
}

bool options_set(struct connection *c, int level, int name, const void *value, socklen_t size, long *result)
{
    const char *unusual = obstacle_option(level, name, value, size);
    if (unusual) {
        c->has_usual_options = false; /* a listener passes it on */
        return_for_good(c, stream_because(&c->stream, REASON_UNUSUAL_OPTION, unusual));
    }
    if (level == IPPROTO_TCP && name == TCP_INQ && c->mode != MODE_KERNEL) {
        *result = SYS(setsockopt, c->stream.fd, level, name, value, size);
        c->inq = INQ_UNKNOWN;
        return true;
    }
    if (!overrides_concern(level, name) && !(level == SOL_SOCKET && (name == SO_RCVTIMEO || name == SO_SNDTIMEO)))
        return false;
    connection_claim(c);
    if (level == SOL_SOCKET && name == SO_LINGER &&
        c->stream.holders.children_have_channel) /* they would restore the old value */
        return_for_now(c, REASON_SHARED);
    if (c->mode == MODE_KERNEL)
        return false;
    deferral_enter();
    stream_lock(&c->stream);
    *result = set_locked(&c->stream, level, name, value, size);
    stream_unlock(&c->stream);
    deferral_leave();
    return true;
}

bool options_get(struct connection *c, int level, int name, void *value, socklen_t *size)
{
    if (!value || !size || *size > INT32_MAX)
        return false;
    if (level == SOL_SOCKET && name == SO_ERROR && c->stream.error)
        return answer_option(value, size, &(int){atomic_exchange(&c->stream.error, 0)}, sizeof(int));
    if (!overrides_concern(level, name))
        return false;
    connection_claim(c);
    if (c->mode == MODE_KERNEL)
        return false;
    deferral_enter();
    lock_take(&c->stream.out.lock);
    bool answered = overrides_get_option(&c->stream.overrides, c->stream.fd, level, name, value, size);
    lock_drop(&c->stream.out.lock);
    deferral_leave();
    return answered;
}

void options_note_error(struct connection *c, const void *value, socklen_t size)
{
    if (c->mode != MODE_MANAGED || size != sizeof(int) || !memcmp(value, &(int){0}, size))
        return;
    deferral_enter();
    drive_suspect_reset(&c->stream);
    deferral_leave();
}
