#include "sdp_core/process/lock_in.h"

#include <sys/stat.h>

#include "sdp_core/base/control.h"
#include "sdp_core/base/keyring.h"
#include "sdp_core/base/memory_limits.h"
#include "sdp_core/base/seccomp.h"
#include "sdp_core/connection/heirs.h"
#include "sdp_core/connection/move.h"
#include "sdp_core/connection/obstacle.h"
#include "sdp_core/sleep/spin_budget.h"
#include "sdp_core/stream/drive.h"
#include "sdp_core/stream/paths.h"

static bool may_move(void)
{
    return conf_allows_shm() && !move_is_halted();
}

/* Under the lock to the end, so that the service thread has no folder of /proc open at that moment. */
long lock_in_files(long number, const long a[6])
{
    control_lock();
    if (may_move()) {
        obstacle_survey_now();
        memory_limit_in_the_way(0, 1); /* these two read their limits once */
        drive_resend_capacity();
        path_of(TRANSPORT_SHM)->before_losing_files();
    }
    if (!move_is_halted())
        spin_budget_before_losing_files();
    heirs_retire();
    keyring_forget();
    long result = sys_call(number, a[0], a[1], a[2], a[3], a[4], a[5]);
    control_unlock();
    return result;
}

void lock_in_threads(void)
{
    control_lock();
    if (may_move())
        connection_start_service();
    control_unlock();
}

/* A child that drops its privileges may only be about to run a program, and its parent go on with the socket. But one
 * that the family was started with, as in sshd, is left to the child. */
static bool is_left_to_us(struct connection *c)
{
    const struct holders *h = &c->stream.holders;
    return !holders_are_several(h) || (connection_outsiders(c)->mark && holders_free_directions(h) == BOTH_WAYS);
}

/* Between hosts the owner proves nothing, and may choose the route. */
static bool may_move_within_host(struct connection *c)
{
    struct stream *s = &c->stream;
    return s->connected && !c->tcp_only && c->descriptors && is_left_to_us(c) &&
           (address_port(&s->rendezvous.local) || stream_learn_addresses(s)) && rendezvous_is_local(&s->rendezvous);
}

void lock_in_give_sockets(uid_t to)
{
    control_lock();
    list_for_each (c, LIST_FIRST(&connections), link.le_next) {
        struct stat status = {0};
        bool is_given = may_move_within_host(c) && !SYS(fstat, c->stream.fd, &status) && S_ISSOCK(status.st_mode) &&
                        status.st_uid != to && may_move() && seccomp_allows(CALLS_OF_CHOWN) &&
                        !SYS(fchown, c->stream.fd, to, -1);
        c->former_owner = (struct former_owner){is_given ? status.st_ino : 0, status.st_uid};
    }
    control_unlock();
}

void lock_in_restore_owners(void)
{
    control_lock();
    list_for_each (c, LIST_FIRST(&connections), link.le_next) {
        struct stat status = {0};
        if (c->former_owner.inode && !SYS(fstat, c->stream.fd, &status) && S_ISSOCK(status.st_mode) &&
            status.st_ino == c->former_owner.inode)
            SYS(fchown, c->stream.fd, c->former_owner.user, -1);
    }
    control_unlock();
}
