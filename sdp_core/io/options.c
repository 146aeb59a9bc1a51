#include "sdp_core/io/options.h"

#include <fcntl.h>
#include <linux/tcp.h>

#include "sdp_core/base/clock.h"
#include "sdp_core/base/deferral.h"
#include "sdp_core/base/text_file.h"
#include "sdp_core/connection/return.h"
#include "sdp_core/connection/share.h"

enum { OPTION_BUF_LOCK = 72, KEEPALIVE_IDLE_SECONDS = 60, DEFAULT_WMEM_MAX = 212992 };

struct option {
    int level, name, value;
};

/* With the value that we impose. */
static const struct option overridden[OVERRIDE_COUNT] = {
    [OVERRIDE_KEEPALIVE] = {SOL_SOCKET, SO_KEEPALIVE, 1},
    [OVERRIDE_KEEPIDLE] = {IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_SECONDS},
    [OVERRIDE_SNDBUF] = {SOL_SOCKET, SO_SNDBUF, INT32_MAX / 2},
    [OVERRIDE_NOTSENT_LOWAT] = {IPPROTO_TCP, TCP_NOTSENT_LOWAT, INT32_MAX},
};

/* With the one value under which a connection may move. */
static const struct option kernel_only[] = {
    {SOL_SOCKET, SO_RCVLOWAT, 1},    {SOL_SOCKET, SO_PEEK_OFF, -1},    {SOL_SOCKET, SO_TIMESTAMP, 0},
    {SOL_SOCKET, SO_TIMESTAMPNS, 0}, {SOL_SOCKET, SO_TIMESTAMPING, 0}, {IPPROTO_TCP, TCP_INQ, 0},
    {IPPROTO_TCP, TCP_ULP, 0},       {IPPROTO_TCP, TCP_REPAIR, 0},     {IPPROTO_TCP, TCP_FASTOPEN_CONNECT, 0},
};

static int find(const struct option *options, size_t count, int level, int name)
{
    for (size_t i = 0; i < count; i++)
        if (options[i].level == level && options[i].name == name)
            return (int)i;
    return -1;
}

static uint64_t timeout_of(int fd, int name)
{
    struct timeval value = {0};
    SYS(getsockopt, fd, SOL_SOCKET, name, &value, &(socklen_t){sizeof value});
    return value.tv_sec || value.tv_usec ? clock_span(value.tv_sec, value.tv_usec * 1000) : NEVER;
}

uint64_t options_timeout(struct connection *c, bool sending)
{
    struct blocking *blocking = &c->blocking;
    if (UNLIKELY(!blocking->known)) {
        lock_take(&c->in.lock);
        blocking->nonblocking = SYS(fcntl, c->fd, F_GETFL) & O_NONBLOCK;
        if (!blocking->nonblocking) {
            blocking->receive_timeout = timeout_of(c->fd, SO_RCVTIMEO);
            blocking->send_timeout = timeout_of(c->fd, SO_SNDTIMEO);
        }
        /* Otherwise another process may change them. */
        blocking->known = c->channel;
        lock_drop(&c->in.lock);
    }
    if (blocking->nonblocking)
        return 0;
    return sending ? blocking->send_timeout : blocking->receive_timeout;
}

void options_flags_changed(struct connection *c)
{
    deferral_enter();
    lock_take(&c->in.lock);
    c->blocking.known = false;
    lock_drop(&c->in.lock);
    deferral_leave();
}

/* What the kernel's send buffer can be made to take at once. */
static size_t resend_capacity(void)
{
    static size_t capacity;
    if (!capacity) {
        /* The kernel doubles the limit, and on Ethernet spends up to a third of that on overhead. */
        size_t limit = (size_t)text_file_number("/proc/sys/net/core/wmem_max", DEFAULT_WMEM_MAX);
        capacity = most(limit + limit / 4, LEAST_WINDOW);
    }
    return capacity;
}

void options_size_window(struct connection *c)
{
    size_t window = least(c->channel->out_ring.size, resend_capacity());
    c->channel->window = c->send_buffer ? least(window, most(c->send_buffer, LEAST_WINDOW)) : window;
}

bool options_allow_move(int fd)
{
    for (size_t i = 0; i < COUNT_OF(kernel_only); i++)
        if (sys_option(fd, kernel_only[i].level, kernel_only[i].name, kernel_only[i].value) != kernel_only[i].value)
            return false;
    return !(SYS(fcntl, fd, F_GETFL) & O_ASYNC);
}

static void impose(struct connection *c, enum override override)
{
    const struct option *option = &overridden[override];
    if (override == OVERRIDE_SNDBUF)
        c->overrides.buffer_lock = sys_option(c->fd, SOL_SOCKET, OPTION_BUF_LOCK, 0);
    c->overrides.values[override] = sys_option(c->fd, option->level, option->name, 0);
    c->overrides.overridden |= 1U << override;
    sys_set_option(c->fd, option->level, option->name, option->value);
}

static bool is_overridden(const struct connection *c, enum override override)
{
    return c->overrides.overridden & 1U << override;
}

static void give_back(struct connection *c, enum override override)
{
    if (!is_overridden(c, override))
        return;
    c->overrides.overridden &= ~(1U << override);
    int value = c->overrides.values[override];
    sys_set_option(c->fd, overridden[override].level, overridden[override].name,
                   override == OVERRIDE_SNDBUF ? value / 2 : value);
    if (override == OVERRIDE_SNDBUF) /* setting the size ended its autotuning */
        sys_set_option(c->fd, SOL_SOCKET, OPTION_BUF_LOCK, c->overrides.buffer_lock);
}

static struct linger linger_of(const struct connection *c)
{
    struct linger value = c->overrides.linger;
    if (!c->overrides.linger_armed)
        SYS(getsockopt, c->fd, SOL_SOCKET, SO_LINGER, &value, &(socklen_t){sizeof value});
    return value;
}

static void set_linger(int fd, int on, int seconds)
{
    SYS(setsockopt, fd, SOL_SOCKET, SO_LINGER, (&(struct linger){on, seconds}), sizeof(struct linger));
}

void options_note_linger(struct connection *c)
{
    c->overrides.linger = linger_of(c);
}

void options_inherit_linger(struct connection *c)
{
    c->overrides.linger_armed = true;
    set_linger(c->fd, 1, 0);
}

void options_set_linger_zero(struct connection *c, bool armed)
{
    if (c->overrides.linger_armed == armed)
        return;
    struct linger wanted = c->overrides.linger = linger_of(c);
    c->overrides.linger_armed = armed;
    if (armed)
        wanted = (struct linger){1, 0};
    else if (!wanted.l_onoff && wanted.l_linger) /* the kernel takes the time only while lingering is on */
        set_linger(c->fd, 1, wanted.l_linger);
    set_linger(c->fd, wanted.l_onoff, wanted.l_linger);
}

bool options_raise_send_buffer(struct connection *c)
{
    if (is_overridden(c, OVERRIDE_SNDBUF))
        return false;
    impose(c, OVERRIDE_SNDBUF);
    impose(c, OVERRIDE_NOTSENT_LOWAT);
    return true;
}

void options_restore_send_buffer(struct connection *c)
{
    give_back(c, OVERRIDE_SNDBUF);
    give_back(c, OVERRIDE_NOTSENT_LOWAT);
}

void options_keep_alive(struct connection *c, bool on)
{
    if (c->overrides.keeps_alive == on)
        return;
    c->overrides.keeps_alive = on;
    give_back(c, OVERRIDE_KEEPALIVE);
    give_back(c, OVERRIDE_KEEPIDLE);
    if (on && !sys_option(c->fd, SOL_SOCKET, SO_KEEPALIVE, 0)) {
        impose(c, OVERRIDE_KEEPALIVE);
        impose(c, OVERRIDE_KEEPIDLE); /* in this order, the time that TCP has been silent counts */
    }
}

bool options_close_blocks(struct connection *c)
{
    struct linger value = linger_of(c);
    return value.l_onoff && value.l_linger;
}

static bool is_linger(int level, int name)
{
    return level == SOL_SOCKET && name == SO_LINGER;
}

static long set_locked(struct connection *c, int level, int name, const void *value, socklen_t size)
{
    if (is_linger(level, name) && c->overrides.linger_armed && value && size >= sizeof(struct linger)) {
        struct linger wanted;
        memcpy(&wanted, value, sizeof wanted);
        c->overrides.linger.l_onoff = !!wanted.l_onoff;
        if (wanted.l_onoff)
            c->overrides.linger.l_linger = wanted.l_linger;
        return 0;
    }
    int override = find(overridden, OVERRIDE_COUNT, level, name);
    if (override == OVERRIDE_KEEPALIVE || override == OVERRIDE_KEEPIDLE)
        options_keep_alive(c, false);
    if (override >= 0)
        give_back(c, (enum override) override);
    long result = SYS(setsockopt, c->fd, level, name, value, size);
    if (override == OVERRIDE_SNDBUF && !result) {
        c->send_buffer = (size_t)sys_option(c->fd, SOL_SOCKET, SO_SNDBUF, 0);
        if (c->channel)
            options_size_window(c);
    }
    c->blocking.known = false;
    return result;
}

bool options_set(struct connection *c, int level, int name, const void *value, socklen_t size, long *result)
{
    int unusual = find(kernel_only, COUNT_OF(kernel_only), level, name);
    if (unusual >= 0 && value && (size < sizeof(int) || memcmp(value, &kernel_only[unusual].value, sizeof(int)) != 0))
        return_for_good(c, REASON_UNUSUAL_OPTION);
    bool matters = is_linger(level, name) || find(overridden, OVERRIDE_COUNT, level, name) >= 0 ||
                   (level == SOL_SOCKET && (name == SO_RCVTIMEO || name == SO_SNDTIMEO));
    if (!matters)
        return false;
    share_claim(c);
    if (is_linger(level, name) && c->children_have_channel) /* they would restore the old value */
        return_for_now(c, REASON_SHARED);
    if (c->mode == MODE_KERNEL)
        return false;
    deferral_enter();
    connection_lock(c);
    *result = set_locked(c, level, name, value, size);
    connection_unlock(c);
    deferral_leave();
    return true;
}

static bool answer(void *value, socklen_t *size, const void *ours, size_t our_size)
{
    *size = (socklen_t)least(*size, our_size);
    memcpy(value, ours, *size);
    return true;
}

static bool get_locked(struct connection *c, int level, int name, void *value, socklen_t *size)
{
    int override = find(overridden, OVERRIDE_COUNT, level, name);
    if (override >= 0 && is_overridden(c, (enum override) override))
        return answer(value, size, &c->overrides.values[override], sizeof(int));
    if (is_linger(level, name) && c->overrides.linger_armed)
        return answer(value, size, &c->overrides.linger, sizeof(struct linger));
    return !SYS(getsockopt, c->fd, level, name, value, size);
}

bool options_get(struct connection *c, int level, int name, void *value, socklen_t *size)
{
    if (!value || !size || *size > INT32_MAX)
        return false;
    if (level == SOL_SOCKET && name == SO_ERROR && c->error)
        return answer(value, size, &(int){atomic_exchange(&c->error, 0)}, sizeof(int));
    if (!is_linger(level, name) && find(overridden, OVERRIDE_COUNT, level, name) < 0)
        return false;
    share_claim(c);
    if (c->mode == MODE_KERNEL)
        return false;
    deferral_enter();
    lock_take(&c->out.lock);
    bool answered = get_locked(c, level, name, value, size);
    lock_drop(&c->out.lock);
    deferral_leave();
    return answered;
}
