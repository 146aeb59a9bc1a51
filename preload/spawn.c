/* posix_spawn. Its file actions name descriptors by number, and a socket may get that number only later. */
#include <spawn.h>

#include "preload/fork.h"
#include "preload/libc/newer.h"
#include "preload/libc/real.h"
#include "preload/table/pass.h"
#include "preload/table/track.h"
#include "sdp_core/base/control.h"
#include "sdp_core/base/pool.h"
#include "sdp_core/process/process.h"

/* A dup2 among some file actions, whose own list is opaque. Under the control lock. */
struct copy {
    LIST_ENTRY(copy) link;
    const posix_spawn_file_actions_t *actions;
    int fd;
};

static LIST_HEAD(, copy) copies;
static struct pool pool = {.size = sizeof(struct copy)};

static void forget_copies(const posix_spawn_file_actions_t *actions)
{
    control_lock();
    list_for_each (copy, LIST_FIRST(&copies), link.le_next) {
        if (copy->actions == actions) {
            LIST_REMOVE(copy, link);
            pool_give(&pool, copy);
        }
    }
    control_unlock();
}

WRAPPER int posix_spawn_file_actions_init(posix_spawn_file_actions_t *actions)
{
    forget_copies(actions);
    return REAL(posix_spawn_file_actions_init)(actions);
}

WRAPPER int posix_spawn_file_actions_destroy(posix_spawn_file_actions_t *actions)
{
    forget_copies(actions);
    return REAL(posix_spawn_file_actions_destroy)(actions);
}

WRAPPER int posix_spawn_file_actions_adddup2(posix_spawn_file_actions_t *actions, int fd, int target)
{
    hand_over(fd, REASON_EXEC); /* now too, as the program may move the actions to another address */
    control_lock();
    struct copy *copy = process_is_confined() ? NULL : pool_take(&pool);
    if (copy) {
        *copy = (struct copy){.actions = actions, .fd = fd};
        LIST_INSERT_HEAD(&copies, copy, link);
    }
    control_unlock();
    return REAL(posix_spawn_file_actions_adddup2)(actions, fd, target);
}

/* The lowest descriptor above `fd` that the actions copy, or -1. */
static int next_copied(const posix_spawn_file_actions_t *actions, int fd)
{
    int next = -1;
    control_lock();
    list_for_each (copy, LIST_FIRST(&copies), link.le_next)
        if (copy->actions == actions && copy->fd > fd && (next < 0 || copy->fd < next))
            next = copy->fd;
    control_unlock();
    return next;
}

static int spawn(__typeof__(posix_spawn) *call, pid_t *child, const char *name,
                 const posix_spawn_file_actions_t *actions, const posix_spawnattr_t *attributes, char *const argv[],
                 char *const environment[])
{
    for (int fd = -1; (fd = next_copied(actions, fd)) >= 0;)
        hand_over(fd, REASON_EXEC);
    bool passes = pass_begin_spawn();
    int error = call(child, name, actions, attributes, argv, environment);
    if (fork_may_lack_our_place(error)) {
        process_suspend(REASON_RESOURCES);
        error = call(child, name, actions, attributes, argv, environment);
        process_resume();
    }
    pass_end_spawn(passes);
    return error;
}

WRAPPER int posix_spawn(pid_t *child, const char *path, const posix_spawn_file_actions_t *actions,
                        const posix_spawnattr_t *attributes, char *const argv[], char *const environment[])
{
    return spawn(REAL(posix_spawn), child, path, actions, attributes, argv, environment);
}

WRAPPER int posix_spawnp(pid_t *child, const char *name, const posix_spawn_file_actions_t *actions,
                         const posix_spawnattr_t *attributes, char *const argv[], char *const environment[])
{
    return spawn(REAL(posix_spawnp), child, name, actions, attributes, argv, environment);
}

/* These give a descriptor where posix_spawn gives a process id, and both are ints. */
WRAPPER int pidfd_spawn(int *child, const char *path, const posix_spawn_file_actions_t *actions,
                        const posix_spawnattr_t *attributes, char *const argv[], char *const environment[])
{
    return REAL(pidfd_spawn) ? spawn(REAL(pidfd_spawn), child, path, actions, attributes, argv, environment) : ENOSYS;
}

WRAPPER int pidfd_spawnp(int *child, const char *name, const posix_spawn_file_actions_t *actions,
                         const posix_spawnattr_t *attributes, char *const argv[], char *const environment[])
{
    return REAL(pidfd_spawnp) ? spawn(REAL(pidfd_spawnp), child, name, actions, attributes, argv, environment) : ENOSYS;
}
