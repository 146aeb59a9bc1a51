#include "sdp_core/stream/overrides.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdint.h>

#include "sdp_core/base/sys.h"

enum { OPTION_BUF_LOCK = 72, KEEPALIVE_IDLE_SECONDS = 60 };

struct option {
    int level, name, value;
};

static const struct option imposed[OVERRIDE_COUNT] = {
    [OVERRIDE_KEEPALIVE] = {SOL_SOCKET, SO_KEEPALIVE, 1},
    [OVERRIDE_KEEPIDLE] = {IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_SECONDS},
    [OVERRIDE_SNDBUF] = {SOL_SOCKET, SO_SNDBUF, INT32_MAX / 2},
    [OVERRIDE_NOTSENT_LOWAT] = {IPPROTO_TCP, TCP_NOTSENT_LOWAT, INT32_MAX},
};

static int find(int level, int name)
{
    for (int i = 0; i < OVERRIDE_COUNT; i++)
        if (imposed[i].level == level && imposed[i].name == name)
            return i;
    return -1;
}

static void impose(struct overrides *o, int fd, enum override override)
{
    const struct option *option = &imposed[override];
    if (override == OVERRIDE_SNDBUF)
        o->buffer_lock = sys_option(fd, SOL_SOCKET, OPTION_BUF_LOCK, 0);
    o->values[override] = sys_option(fd, option->level, option->name, 0);
    o->active |= 1U << override;
    sys_set_option(fd, option->level, option->name, option->value);
}

static bool is_overridden(const struct overrides *o, enum override override)
{
    return o->active & 1U << override;
}

static void restore(struct overrides *o, int fd, enum override override)
{
    if (!is_overridden(o, override))
        return;
    o->active &= ~(1U << override);
    int value = o->values[override];
    sys_set_option(fd, imposed[override].level, imposed[override].name,
                   override == OVERRIDE_SNDBUF ? value / 2 : value);
    if (override == OVERRIDE_SNDBUF) /* setting the size ended its autotuning */
        sys_set_option(fd, SOL_SOCKET, OPTION_BUF_LOCK, o->buffer_lock);
}

static struct linger linger_of(const struct overrides *o, int fd)
{
    struct linger value = o->linger;
    if (!o->linger_armed)
        SYS(getsockopt, fd, SOL_SOCKET, SO_LINGER, &value, &(socklen_t){sizeof value});
    return value;
}

static void set_linger(int fd, int on, int seconds)
{
    SYS(setsockopt, fd, SOL_SOCKET, SO_LINGER, (&(struct linger){on, seconds}), sizeof(struct linger));
}

void overrides_note_linger(struct overrides *o, int fd)
{
    o->linger = linger_of(o, fd);
}

void overrides_inherit_linger(struct overrides *o, int fd)
{
    o->linger_armed = true;
    set_linger(fd, 1, 0);
}

void overrides_set_linger_zero(struct overrides *o, int fd, bool armed)
{
    if (o->linger_armed == armed)
        return;
    struct linger wanted = o->linger = linger_of(o, fd);
    o->linger_armed = armed;
    if (armed)
        wanted = (struct linger){1, 0};
    else if (!wanted.l_onoff && wanted.l_linger) /* the kernel takes the time only while lingering is on */
        set_linger(fd, 1, wanted.l_linger);
    set_linger(fd, wanted.l_onoff, wanted.l_linger);
}

bool overrides_raise_send_buffer(struct overrides *o, int fd)
{
    if (is_overridden(o, OVERRIDE_SNDBUF))
        return false;
    impose(o, fd, OVERRIDE_SNDBUF);
    impose(o, fd, OVERRIDE_NOTSENT_LOWAT);
    return true;
}

void overrides_restore_send_buffer(struct overrides *o, int fd)
{
    restore(o, fd, OVERRIDE_SNDBUF);
    restore(o, fd, OVERRIDE_NOTSENT_LOWAT);
}

void overrides_keep_alive(struct overrides *o, int fd, bool on)
{
    if (o->keeps_alive == on)
        return;
    o->keeps_alive = on;
    restore(o, fd, OVERRIDE_KEEPALIVE);
    restore(o, fd, OVERRIDE_KEEPIDLE);
    if (on && !sys_option(fd, SOL_SOCKET, SO_KEEPALIVE, 0)) {
        impose(o, fd, OVERRIDE_KEEPALIVE);
        impose(o, fd, OVERRIDE_KEEPIDLE); /* in this order, the time that TCP has been silent counts */
    }
}

void overrides_note_cork(struct overrides *o, int fd, bool on)
{
    if (!on && o->cork == CORK_NOTED)
        sys_set_option(fd, IPPROTO_TCP, TCP_CORK, true);
    o->cork = on ? CORK_MAY_BE_NOTED : CORK_IN_KERNEL;
}

static long set_cork(struct overrides *o, int fd, const void *value, socklen_t size)
{
    int wanted = 1;
    bool is_valid = value && size >= sizeof wanted && size <= INT32_MAX;
    if (is_valid)
        memcpy(&wanted, value, sizeof wanted);
    if (is_valid && o->cork >= CORK_OFF) {
        o->cork = wanted ? CORK_NOTED : CORK_OFF;
        return 0;
    }
    long result = SYS(setsockopt, fd, IPPROTO_TCP, TCP_CORK, value, size);
    if (!result && !wanted && o->cork == CORK_MAY_BE_NOTED)
        o->cork = CORK_OFF;
    return result;
}

bool overrides_close_blocks(struct overrides *o, int fd)
{
    struct linger value = linger_of(o, fd);
    return value.l_onoff && value.l_linger;
}

static bool is_linger(int level, int name)
{
    return level == SOL_SOCKET && name == SO_LINGER;
}

static bool is_cork(int level, int name)
{
    return level == IPPROTO_TCP && name == TCP_CORK;
}

bool overrides_concern(int level, int name)
{
    return is_linger(level, name) || is_cork(level, name) || find(level, name) >= 0;
}

long overrides_set_option(struct overrides *o, int fd, int level, int name, const void *value, socklen_t size)
{
    if (is_linger(level, name) && o->linger_armed && value && size >= sizeof(struct linger)) {
        struct linger wanted;
        memcpy(&wanted, value, sizeof wanted);
        o->linger.l_onoff = !!wanted.l_onoff;
        if (wanted.l_onoff)
            o->linger.l_linger = wanted.l_linger;
        return 0;
    }
    if (is_cork(level, name))
        return set_cork(o, fd, value, size);
    int override = find(level, name);
    if (override == OVERRIDE_KEEPALIVE || override == OVERRIDE_KEEPIDLE)
        overrides_keep_alive(o, fd, false);
    if (override >= 0)
        restore(o, fd, (enum override) override);
    return SYS(setsockopt, fd, level, name, value, size);
}

bool overrides_get_option(const struct overrides *o, int fd, int level, int name, void *value, socklen_t *size)
{
    int override = find(level, name);
    if (override >= 0 && is_overridden(o, (enum override) override))
        return answer_option(value, size, &o->values[override], sizeof(int));
    if (is_linger(level, name) && o->linger_armed)
        return answer_option(value, size, &o->linger, sizeof(struct linger));
    if (is_cork(level, name) && o->cork == CORK_NOTED)
        return answer_option(value, size, &(int){1}, sizeof(int));
    return !SYS(getsockopt, fd, level, name, value, size);
}
