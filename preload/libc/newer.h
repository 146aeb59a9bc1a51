/* Calls that glibc 2.28 does not declare. */
#ifndef SDP_PRELOAD_LIBC_NEWER_H
#define SDP_PRELOAD_LIBC_NEWER_H

#include <signal.h>
#include <spawn.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

/* These have one number on every architecture. */
#ifndef SYS_io_uring_setup
#define SYS_io_uring_setup 425
#endif
#ifndef SYS_io_uring_enter
#define SYS_io_uring_enter 426
#endif
#ifndef SYS_clone3
#define SYS_clone3 435
#endif
#ifndef SYS_close_range
#define SYS_close_range 436
#endif
#ifndef SYS_landlock_restrict_self
#define SYS_landlock_restrict_self 446
#endif
#ifndef SYS_lsm_set_self_attr
#define SYS_lsm_set_self_attr 460
#endif

int close_range(unsigned first, unsigned last, int flags);
void closefrom(int first);
int epoll_pwait2(int fd, struct epoll_event *events, int capacity, const struct timespec *timeout,
                 const sigset_t *mask);
int execveat(int folder, const char *path, char *const argv[], char *const environment[], int flags);
pid_t _Fork(void);
__typeof__(posix_spawn) pidfd_spawn, pidfd_spawnp;

#endif
