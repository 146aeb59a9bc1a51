/* What cases share: options, readiness, threads, signals and children. Includes all that a file of cases needs. */
#ifndef SDP_TESTS_TOOLS_H
#define SDP_TESTS_TOOLS_H

#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "tests/support/case.h"
#include "tests/support/check.h"
#include "tests/support/connection.h"
#include "tests/support/far.h"
#include "tests/support/payload.h"
#include "tests/support/raw.h"
#include "tests/support/side.h"

/* More than the buffers of any path hold while nobody reads. */
enum { TOO_MUCH = 16 * MIB };

int get_option(int fd, int level, int name);
void set_option(int fd, int level, int name, int value);
void set_timeout(int fd, int name, long milliseconds);
void set_linger(int fd, int on, int seconds);
void set_nonblocking(int fd, bool on);

/* The far side sends `size` bytes, and they are here, unread. */
#define ARRIVE(fd, size) (HERE, arrive(fd, size))
void arrive(int fd, long size);

/* Leaves LOAD unread bytes at each end, which a hand-over must not lose; and reads them. */
enum { LOAD = 2000 };
#define LOAD_BOTH_WAYS(fd) (GIVE(fd, LOAD), ARRIVE(fd, LOAD))
#define UNLOAD_BOTH_WAYS(fd) (TAKE(fd, LOAD), (void)FAR(take, LOAD))

/* Each side reads once while it cannot write, after which two full rings do not count as a deadlock. Threads that
 * write and read would leave it to the scheduler whether a read comes in time. */
void read_while_full(int fd);

/* What poll reports: at once, or as soon as there is anything. */
int events_now(int fd, int events);
int events_soon(int fd, int events);

/* The entry's data is its descriptor. */
int epoll_change(int set, int operation, int fd, uint32_t events);
int epoll_with(int fd, uint32_t events);
/* The events of the one entry that is ready, which must be `fd`; 0 if none is. */
uint32_t epoll_events(int set, int fd, int timeout_ms);

struct task {
    pthread_t thread;
    long (*function)(int fd);
    int fd;
    atomic_int id;
    long result;
    int error;
};

void start_task(struct task *task, long (*function)(int fd), int fd);
/* Returns once the thread sleeps. */
void start_blocked_task(struct task *task, long (*function)(int fd), int fd);
long cpu_us_of(clockid_t clock);
void expect_task_to_rest(struct task *task, long milliseconds);
/* Returns the function's result, and sets errno as it did. */
long finish_task(struct task *task);
void cancel_task(struct task *task);
long receive_byte(int fd);

extern volatile sig_atomic_t signals_caught;
void count_signal(int signal);
void catch_signal(int signal, void (*handler)(int), int flags);
void block_signal(int signal);
/* Sends `signal` to the process after `microseconds`, and again at that interval. */
timer_t signal_every(int signal, long microseconds);

void expect_success(pid_t child);
int count_entries(const char *folder);
/* An unnamed file that holds the next `size` outgoing bytes. */
int outgoing_file(long size);

#endif
