#include "preload/privileges.h"

#include <grp.h>
#include <linux/capability.h>
#include <linux/keyctl.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>

#include "preload/libc/newer.h"
#include "preload/libc/real.h"
#include "preload/table/track.h"
#include "sdp_core/base/deferral.h"
#include "sdp_core/process/lock_in.h"
#include "sdp_core/process/process.h"

static bool prctl_changes_privileges(int option, long operation)
{
    switch (option) {
    case PR_SET_KEEPCAPS:
    case PR_CAPBSET_DROP:
    case PR_SET_SECUREBITS:
    case PR_SET_NO_NEW_PRIVS:
    case PR_SET_SPECULATION_CTRL:
        return true;
    case PR_CAP_AMBIENT:
        return operation != PR_CAP_AMBIENT_IS_SET;
    default:
        return false;
    }
}

static bool has_changed_privileges(long number, const long *a, long result)
{
    switch (number) {
    case SYS_setuid:
    case SYS_setgid:
    case SYS_setreuid:
    case SYS_setregid:
    case SYS_setresuid:
    case SYS_setresgid:
    case SYS_setgroups:
    case SYS_capset:
    case SYS_landlock_restrict_self:
    case SYS_lsm_set_self_attr:
        return true;
    case SYS_setfsuid:
    case SYS_setfsgid: /* they give the old value, and -1 only asks for it */
        return (uid_t)a[0] != (uid_t)-1 && (uid_t)a[0] != (uid_t)result;
    case SYS_keyctl:
        return (int)a[0] == KEYCTL_JOIN_SESSION_KEYRING;
    case SYS_prctl:
        return prctl_changes_privileges((int)a[0], a[1]);
    default:
        return false;
    }
}

long privileges_call(long number, const long a[6])
{
    bool loses_files = (number == SYS_chroot || number == SYS_landlock_restrict_self) && track_has_tcp_socket();
    long result = loses_files ? lock_in_files(number, a) : sys_call(number, a[0], a[1], a[2], a[3], a[4], a[5]);
    if (result >= 0 && has_changed_privileges(number, a, result)) {
        process_follow_call(number, a, result);
        process_forget_peers();
    }
    return libc_result(result);
}

WRAPPER int capset(cap_user_header_t header, const struct __user_cap_data_struct *sets)
{
    return (int)privileges_call(SYS_capset, (long[6]){(long)header, (long)sets});
}

WRAPPER int chroot(const char *path)
{
    return (int)privileges_call(SYS_chroot, (long[6]){(long)path});
}

WRAPPER int setfsuid(uid_t user)
{
    return (int)privileges_call(SYS_setfsuid, (long[6]){user});
}

WRAPPER int setfsgid(gid_t group)
{
    return (int)privileges_call(SYS_setfsgid, (long[6]){group});
}

#define SAME_USER ((uid_t)-1)

static bool leaves_root_for(uid_t user)
{
    return user && user != SAME_USER && connection_table.size && !deferral.depth && !process_is_confined() &&
           !is_vfork_child() && !SYS(geteuid);
}

/* libc repeats these calls on every thread, and aborts unless all get the same result. So ours takes on the caller's
 * privileges first, while a thread is also still allowed. In a signal handler that would cost every move. */
#define ON_EVERY_THREAD(call, new_user, parameters, ...) \
    WRAPPER int call parameters                          \
    {                                                    \
        bool gives_sockets = leaves_root_for(new_user);  \
        if (gives_sockets)                               \
            lock_in_give_sockets(new_user);              \
        if (!deferral_in_handler())                      \
            process_follow_caller();                     \
        int result = REAL(call)(__VA_ARGS__);            \
        if (!result)                                     \
            process_forget_peers();                      \
        else if (gives_sockets)                          \
            lock_in_restore_owners();                    \
        return result;                                   \
    }

ON_EVERY_THREAD(setuid, user, (uid_t user), user)
ON_EVERY_THREAD(setgid, SAME_USER, (gid_t group), group)
ON_EVERY_THREAD(seteuid, SAME_USER, (uid_t user), user)
ON_EVERY_THREAD(setegid, SAME_USER, (gid_t group), group)
ON_EVERY_THREAD(setreuid, user == effective ? user : SAME_USER, (uid_t user, uid_t effective), user, effective)
ON_EVERY_THREAD(setregid, SAME_USER, (gid_t group, gid_t effective), group, effective)
ON_EVERY_THREAD(setresuid, user == effective ? user : SAME_USER, (uid_t user, uid_t effective, uid_t saved), user,
                effective, saved)
ON_EVERY_THREAD(setresgid, SAME_USER, (gid_t group, gid_t effective, gid_t saved), group, effective, saved)
ON_EVERY_THREAD(setgroups, SAME_USER, (size_t count, const gid_t *groups), count, groups)
ON_EVERY_THREAD(initgroups, SAME_USER, (const char *user, gid_t group), user, group)
