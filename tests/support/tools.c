#include "tests/support/tools.h"

#include <dirent.h>
#include <sys/mman.h>
#include <sys/wait.h>

volatile sig_atomic_t signals_caught;

int get_option(int fd, int level, int name)
{
    int value = -1;
    socklen_t size = sizeof value;
    OK(getsockopt(fd, level, name, &value, &size));
    return value;
}

void set_option(int fd, int level, int name, int value)
{
    OK(setsockopt(fd, level, name, &value, sizeof value));
}

void set_timeout(int fd, int name, long milliseconds)
{
    struct timeval timeout = {milliseconds / 1000, milliseconds % 1000 * 1000};
    OK(setsockopt(fd, SOL_SOCKET, name, &timeout, sizeof timeout));
}

void set_linger(int fd, int on, int seconds)
{
    struct linger linger = {on, seconds};
    OK(setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof linger));
}

void set_nonblocking(int fd, bool on)
{
    OK(fcntl(fd, F_SETFL, on ? O_NONBLOCK : 0));
}

void arrive(int fd, long size)
{
    long wanted = unread_bytes(fd) + size;
    far_request("give", size);
    far_result();
    for (long start = now_us(); unread_bytes(fd) != wanted;)
        pause_or_give_up(start, "FIONREAD to count the far side's bytes");
}

static int poll_one(int fd, int events, int timeout_ms)
{
    struct pollfd entry = {fd, (short)events, -1};
    int count = poll(&entry, 1, timeout_ms);
    if (count != (entry.revents != 0))
        fail("poll returned %d with events %#x", count, entry.revents);
    return entry.revents;
}

FAR_STEP(take_while_full)
{
    long count = fill(fd);
    TAKE(fd, 1);
    return count;
}

void read_while_full(int fd)
{
    GIVE(fd, 1);
    TAKE(fd, FAR(take_while_full, 0));
    FAR(give, 1);
    FAR(take, far_take_while_full(fd, 0));
}

int events_now(int fd, int events)
{
    return poll_one(fd, events, 0);
}

int events_soon(int fd, int events)
{
    return poll_one(fd, events, patience_ms());
}

int epoll_change(int set, int operation, int fd, uint32_t events)
{
    return epoll_ctl(set, operation, fd, &(struct epoll_event){events, {.u64 = (uint64_t)fd}});
}

int epoll_with(int fd, uint32_t events)
{
    int set = OK(epoll_create1(0));
    OK(epoll_change(set, EPOLL_CTL_ADD, fd, events));
    return set;
}

uint32_t epoll_events(int set, int fd, int timeout_ms)
{
    struct epoll_event events[4];
    int count = epoll_wait(set, events, COUNT_OF(events), timeout_ms);
    if (count == 0)
        return 0;
    if (count != 1)
        fail("epoll_wait: expected at most 1, got %d (%s)", count, count < 0 ? strerror(errno) : "no error");
    if (events[0].data.u64 != (uint64_t)fd || events[0].events == 0)
        fail("epoll_wait: expected data %d, got %#lx with events %#x", fd, events[0].data.u64, events[0].events);
    return events[0].events;
}

static void *run_task(void *argument)
{
    struct task *task = argument;
    HERE;
    task->id = (int)RAW(SYS_gettid, 0);
    task->result = task->function(task->fd);
    task->error = errno;
    return NULL;
}

void start_task(struct task *task, long (*function)(int fd), int fd)
{
    *task = (struct task){.function = function, .fd = fd};
    EXPECT(pthread_create(&task->thread, NULL, run_task, task), 0);
}

static bool is_asleep(int thread_id)
{
    char text[256] = "";
    snprintf(text, sizeof text, "/proc/self/task/%d/stat", thread_id);
    long stat = RAW(SYS_openat, AT_FDCWD, (long)text, O_RDONLY);
    if (stat < 0)
        fail("the thread ended where it should have blocked");
    RAW(SYS_read, stat, (long)text, sizeof text - 1);
    RAW(SYS_close, stat);
    return strstr(text, ") S ") != NULL;
}

void start_blocked_task(struct task *task, long (*function)(int fd), int fd)
{
    start_task(task, function, fd);
    AWAIT(task->id != 0 && is_asleep(task->id));
}

long cpu_us_of(clockid_t clock)
{
    struct timespec used;
    OK(clock_gettime(clock, &used));
    return used.tv_sec * 1000000 + used.tv_nsec / 1000;
}

void expect_task_to_rest(struct task *task, long milliseconds)
{
    clockid_t clock;
    EXPECT(pthread_getcpuclockid(task->thread, &clock), 0);
    long before = cpu_us_of(clock);
    sleep_us(milliseconds * 1000);
    long used_ms = (cpu_us_of(clock) - before) / 1000;
    if (used_ms > milliseconds / 5)
        fail("the thread used %ld ms of CPU in a wait of %ld", used_ms, milliseconds);
}

long finish_task(struct task *task)
{
    if (pthread_join(task->thread, NULL) != 0)
        fail("pthread_join failed");
    errno = task->error;
    return task->result;
}

void cancel_task(struct task *task)
{
    void *result = NULL;
    EXPECT(pthread_cancel(task->thread), 0);
    EXPECT(pthread_join(task->thread, &result), 0);
    EXPECT_TRUE(result == PTHREAD_CANCELED);
}

long receive_byte(int fd)
{
    return recv(fd, inbox, 1, 0);
}

void count_signal(int signal)
{
    (void)signal;
    signals_caught++;
}

void catch_signal(int signal, void (*handler)(int), int flags)
{
    OK(sigaction(signal, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL));
}

void block_signal(int signal)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, signal);
    EXPECT(pthread_sigmask(SIG_BLOCK, &set, NULL), 0);
}

timer_t signal_every(int signal, long microseconds)
{
    timer_t timer;
    struct timespec interval = {microseconds / 1000000, microseconds % 1000000 * 1000};
    OK(timer_create(CLOCK_MONOTONIC, &(struct sigevent){.sigev_notify = SIGEV_SIGNAL, .sigev_signo = signal}, &timer));
    OK(timer_settime(timer, 0, &(struct itimerspec){interval, interval}, NULL));
    return timer;
}

void expect_success(pid_t child)
{
    int wait_status = -1;
    EXPECT_TRUE(waitpid(child, &wait_status, 0) == child);
    EXPECT(wait_status, 0);
}

int count_entries(const char *folder)
{
    DIR *listing = opendir(folder);
    EXPECT_TRUE(listing);
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(listing));)
        count += entry->d_name[0] != '.';
    closedir(listing);
    return count;
}

int outgoing_file(long size)
{
    int file = OK(memfd_create("outgoing", 0));
    EXPECT(pwrite(file, outgoing(size), (size_t)size, 0), size);
    return file;
}
