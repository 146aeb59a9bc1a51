/* System calls are made raw: libc's names are cancellation points, and wrapped. No descriptor of a folder is kept, as
 * one would lead out of a chroot. */
#include "common/log/destination.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <syslog.h>
#include <time.h>
#include <unistd.h>

#include "common/input/environment.h"
#include "common/input/text.h"
#include "common/log/log.h"

/* F_SETSIG does nothing without O_ASYNC. It tells our descriptor from one that got its number after a raw close. */
enum { OUR_MARK = 61 };
enum { WRITER_PAUSE_NS = 100000, MOST_WRITER_PAUSES = 1000 };

int destination_fd = -1;
bool (*_Atomic destination_may_open)(bool is_urgent);

static _Atomic enum { TO_STDERR, TO_SYSLOG, TO_FILE } kind = TO_STDERR;
static atomic_uint writers;

/* Written before `kind`. */
static char path[2 * PATH_MAX];
static size_t private_folder_length; /* of the part of `path` that we create for this user alone, or 0 */
static struct stat first_root;

#define PRIVATE_FILE "log"

/* Where OFED's libsdp put it: root's in /var/log, anyone else's in a folder of their own. */
static void choose_old_path(const char *name)
{
    uid_t user = geteuid();
    size_t length = strlen(path);

    if (!user)
        snprintf(path, sizeof path, "/var/log/%s", basename(name));
    else if (!strchr(name, '/'))
        snprintf(path, sizeof path, "/tmp/%s.%u/" PRIVATE_FILE, name, user);
    else
        snprintf(path + length, sizeof path - length, "%s.%u/" PRIVATE_FILE, name, user);
    private_folder_length = user ? strlen(path) - strlen("/" PRIVATE_FILE) : 0;
}

void destination_choose(const char *setting)
{
    if (!setting || text_same(setting, "stderr"))
        return;
    if (text_same(setting, "syslog")) {
        strcpy(path, _PATH_LOG);
        kind = TO_SYSLOG;
        return;
    }
    bool is_old = text_starts(setting, OLD_LOG_FILE_PREFIX);
    const char *name = is_old ? setting + strlen(OLD_LOG_FILE_PREFIX) : setting;
    /* The program may change its folder. */
    if (*name != '/' && environment_folder(path))
        strcat(path, "/");
    else
        *path = '\0';
    if (is_old)
        choose_old_path(name);
    else
        snprintf(path + strlen(path), PATH_MAX, "%s", name);
    stat("/", &first_root);
    kind = TO_FILE;
}

bool destination_is_stderr(void)
{
    return kind == TO_STDERR;
}

bool destination_is_syslog(void)
{
    return kind == TO_SYSLOG;
}

const char *destination_path(void)
{
    return path;
}

bool write_without_signal(int fd, const char *line, size_t length)
{
    sigset_t fatal, before, pending;

    sigemptyset(&fatal);
    sigaddset(&fatal, SIGPIPE);
    sigaddset(&fatal, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &fatal, &before);
    sigpending(&pending);
    bool written = syscall(SYS_write, fd, line, length) >= 0;
    int raised = errno == EPIPE ? SIGPIPE : SIGXFSZ;
    if (!written && (errno == EPIPE || errno == EFBIG) && !sigismember(&pending, raised)) {
        sigemptyset(&fatal);
        sigaddset(&fatal, raised);
        syscall(SYS_rt_sigtimedwait, &fatal, NULL, &(struct timespec){0}, _NSIG / CHAR_BIT);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return written;
}

static void close_keeping_errno(int fd)
{
    int saved = errno;

    syscall(SYS_close, fd);
    errno = saved;
}

static int open_unlinked(int folder, const char *name, int flags)
{
    return (int)syscall(SYS_openat, folder, name, flags | O_NOFOLLOW | O_CLOEXEC | O_NOCTTY | O_NONBLOCK, 0600);
}

/* In a shared folder, a link or a file that another user planted must not be written to. */
static int open_safe_file(int folder, const char *name)
{
    int fd = open_unlinked(folder, name, O_WRONLY | O_APPEND | O_CREAT);
    struct stat status;

    if (fd < 0 ||
        (fstat(fd, &status) == 0 && status.st_nlink == 1 && (status.st_uid == geteuid() || status.st_uid == 0)))
        return fd;
    syscall(SYS_close, fd);
    errno = EPERM;
    return -1;
}

static int open_in_private_folder(void)
{
    char name[2 * NAME_MAX];
    struct stat status;

    errno = ENAMETOOLONG;
    if (snprintf(name, sizeof name, "%.*s", (int)private_folder_length, path) >= (int)sizeof name)
        return -1;
    mkdir(name, 0700);
    int folder = open_unlinked(AT_FDCWD, name, O_DIRECTORY);
    if (folder < 0)
        return -1;
    errno = EPERM;
    bool is_private =
        fstat(folder, &status) == 0 && status.st_uid == geteuid() && !(status.st_mode & (S_IWGRP | S_IWOTH));
    int fd = is_private ? open_safe_file(folder, PRIVATE_FILE) : -1;
    close_keeping_errno(folder);
    return fd;
}

static bool connect_to_syslog(int fd)
{
    struct sockaddr_un address = {AF_UNIX, _PATH_LOG};

    return syscall(SYS_connect, fd, &address, sizeof address) == 0;
}

static int open_anew(void)
{
    int fd = kind == TO_SYSLOG       ? (int)syscall(SYS_socket, AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)
             : private_folder_length ? open_in_private_folder()
                                     : open_safe_file(AT_FDCWD, path);

    if (fd >= 0)
        syscall(SYS_fcntl, fd, F_SETSIG, OUR_MARK);
    return fd;
}

int destination_open(void)
{
    int saved = errno;
    struct stat status;
    /* To hold a FIFO or a terminal open would change what others see of it. */
    bool is_special = kind == TO_FILE && lstat(path, &status) == 0 && !S_ISREG(status.st_mode);
    int fd = kind == TO_STDERR || is_special || !log_wanted(LOG_AT_ERROR) ? -1 : open_anew();

    if (fd >= 0 && kind == TO_SYSLOG)
        connect_to_syslog(fd);
    errno = saved;
    return fd;
}

static bool may_open(bool is_urgent)
{
    bool (*ask)(bool) = destination_may_open;

    return !ask || ask(is_urgent);
}

static bool is_same_file(const struct stat *one, const struct stat *other)
{
    return one->st_dev == other->st_dev && one->st_ino == other->st_ino;
}

/* In a chroot the path names another place, so there the file stays the same. */
static bool was_rotated(int kept)
{
    struct stat ours, named, root;

    if (fstat(kept, &ours) != 0 || (lstat(path, &named) == 0 && is_same_file(&ours, &named)))
        return false;
    return stat("/", &root) == 0 && is_same_file(&root, &first_root);
}

/* Until the new file can be opened, lines go on to the old one. */
static void follow_rotation(int kept)
{
    int fd = was_rotated(kept) && may_open(false) ? destination_open() : -1;

    if (fd < 0)
        return;
    syscall(SYS_dup3, fd, kept, O_CLOEXEC);
    syscall(SYS_close, fd);
}

static bool write_to(int fd, const char *line, size_t length)
{
    /* A new socket is not connected, and nor is one whose daemon has restarted. */
    return write_without_signal(fd, line, length) ||
           (kind == TO_SYSLOG && errno != EAGAIN && connect_to_syslog(fd) && write_without_signal(fd, line, length));
}

bool destination_write(const char *line, size_t length)
{
    writers++;
    int fd = __atomic_load_n(&destination_fd, __ATOMIC_SEQ_CST);
    bool is_kept = fd >= 0 && syscall(SYS_fcntl, fd, F_GETSIG) == OUR_MARK;
    if (is_kept && kind == TO_FILE)
        follow_rotation(fd);
    bool written = is_kept && write_to(fd, line, length);
    writers--;
    if (is_kept)
        return written;

    fd = may_open(true) ? open_anew() : -1;
    if (fd < 0)
        return false;
    written = write_to(fd, line, length);
    close_keeping_errno(fd);
    return written;
}

/* With a limit, as a writer may be this very thread under a signal handler, or one that a fork left behind. */
void destination_await_writers(void)
{
    atomic_thread_fence(memory_order_seq_cst); /* the store of the new number, before the load of `writers` */
    for (int pauses = 0; writers && pauses < MOST_WRITER_PAUSES; pauses++)
        syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, 0, &(struct timespec){0, WRITER_PAUSE_NS}, NULL);
}
