#include "sdp_core/shm/folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/un.h>

#include "sdp_core/base/clock.h"
#include "sdp_core/base/peer_socket.h"
#include "sdp_core/base/sys.h"

#define PREFIX "libsdp-"
#define SWEEP_INTERVAL (60 * SECOND)
/* A younger file may be between its bind and its listen. */
enum { SECONDS_BEFORE_STALE = 10 };
enum { NONCE_DIGITS = 16, MOST_CANDIDATES = 32, ANYBODY = 0666 };

struct name {
    char text[sizeof PREFIX "0123456789abcdef-c-0123456789abcdef"];
};

static struct name name_of(const struct folder_entry *entry)
{
    struct name name;
    snprintf(name.text, sizeof name.text, PREFIX "%016" PRIx64 "-%c-%016" PRIx64, entry->key,
             entry->role == ROLE_CLIENT ? 'c' : 's', entry->nonce);
    return name;
}

/* By way of a descriptor, a path is short, and cannot come to mean another file. */
static struct sockaddr_un address_at(long fd, const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/thread-self/fd/%d%s%.50s", (int)fd, *name ? "/" : "",
             name);
    return address;
}

static long open_folder(void)
{
    return SYS(openat, AT_FDCWD, conf_settings()->shm_folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static long open_socket(void)
{
    return SYS(socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

/* Never a link to a socket elsewhere. */
static long open_file(long folder, const char *name, struct stat *status)
{
    long file = SYS(openat, folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    if (file < 0 || (!SYS(fstat, file, status) && S_ISSOCK(status->st_mode) && status->st_nlink == 1))
        return file;
    SYS(close, file);
    return -ENOTSOCK;
}

static long connect_to(long file)
{
    struct sockaddr_un address = address_at(file, "");
    long link = open_socket();
    long result = link < 0 ? 0 : SYS(connect, link, &address, sizeof address);
    if (result)
        SYS(close, link);
    return result ?: link;
}

static void remove_if_stale(long folder, const char *name)
{
    struct stat status = {0};
    struct timespec now = {0};
    long file = open_file(folder, name, &status);
    if (file < 0)
        return;
    clock_reader(CLOCK_REALTIME, &now);
    long link = now.tv_sec - status.st_mtime > SECONDS_BEFORE_STALE ? connect_to(file) : -EAGAIN;
    if (link == -ECONNREFUSED)
        SYS(unlinkat, folder, name, 0);
    if (link >= 0)
        peer_socket_close((int)link);
    SYS(close, file);
}

/* Gives the nonces of the entries with that key and role. Now and then it also removes what killed processes have left.
 */
static size_t scan(long folder, const struct folder_entry *wanted, uint64_t nonces[MOST_CANDIDATES])
{
    static uint64_t next_sweep;
    bool sweeps = clock_now() >= next_sweep;
    next_sweep = sweeps ? clock_now() + SWEEP_INTERVAL : next_sweep;
    struct name pattern = name_of(wanted);
    size_t length = sizeof pattern.text - 1, stem = length - NONCE_DIGITS, count = 0;
    _Alignas(struct dirent64) char entries[4096] = {0};
    for (long size; (size = SYS(getdents64, folder, entries, sizeof entries)) > 0;) {
        for (long at = 0; at < size; at += ((struct dirent64 *)(void *)(entries + at))->d_reclen) {
            const char *name = entries + at + offsetof(struct dirent64, d_name);
            if (strlen(name) != length || strncmp(name, PREFIX, strlen(PREFIX)) != 0)
                continue;
            if (sweeps)
                remove_if_stale(folder, name);
            if (!strncmp(name, pattern.text, stem) && count < MOST_CANDIDATES)
                nonces[count++] = strtoull(name + stem, NULL, 16);
        }
    }
    return count;
}

static long dial(long folder, struct folder_entry *entry)
{
    struct stat status = {0};
    long file = open_file(folder, name_of(entry).text, &status);
    if (file < 0)
        return file;
    long link = connect_to(file);
    SYS(close, file);
    entry->file = (struct file_id){status.st_dev, status.st_ino};
    return link;
}

long folder_dial(struct folder_entry *entry)
{
    uint64_t nonces[MOST_CANDIDATES];
    long folder = open_folder(), link = -ECONNREFUSED;
    if (folder < 0)
        return folder;
    size_t count = scan(folder, entry, nonces), first = 0;
    if (count > 1) /* any may be another network's, so each must get its turn */
        SYS(getrandom, &first, sizeof first, GRND_NONBLOCK);
    for (size_t i = 0; i < count && link < 0; i++) {
        entry->nonce = nonces[(first % count + i) % count];
        link = dial(folder, entry);
    }
    SYS(close, folder);
    return link < 0 && link != -EMFILE ? -ECONNREFUSED : link;
}

/* The name may be another's by now. The file is ours if it leads to this process. */
static long publish(long folder, long listener, struct folder_entry *entry)
{
    struct stat status = {0};
    struct ucred owner = {0};
    long file = open_file(folder, name_of(entry).text, &status);
    long link = file < 0 ? file : connect_to(file), result = link;
    if (link >= 0) {
        SYS(getsockopt, link, SOL_SOCKET, SO_PEERCRED, &owner, &(socklen_t){sizeof owner});
        peer_socket_close((int)link);
        if ((link = SYS(accept4, listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK)) >= 0)
            peer_socket_close((int)link);
        /* The folder's own mode decides who may dial, and the key who is served. */
        result = owner.pid == SYS(getpid) ? SYS(fchmodat, AT_FDCWD, address_at(file, "").sun_path, ANYBODY) : -EEXIST;
    }
    if (file >= 0)
        SYS(close, file);
    entry->file = (struct file_id){status.st_dev, status.st_ino};
    return result;
}

static long bind_and_publish(long folder, long listener, struct folder_entry *entry, int backlog)
{
    if (SYS(getrandom, &entry->nonce, sizeof entry->nonce, GRND_NONBLOCK) < 0)
        return -EAGAIN;
    struct sockaddr_un address = address_at(folder, name_of(entry).text);
    long result = SYS(bind, listener, &address, sizeof address);
    if (!result && (result = SYS(listen, listener, backlog) ?: publish(folder, listener, entry)))
        folder_remove(entry);
    return result;
}

long folder_listen(struct folder_entry *entry, int backlog)
{
    long folder = open_folder();
    if (folder < 0)
        return folder;
    long listener = open_socket();
    long result = listener < 0 ? 0 : bind_and_publish(folder, listener, entry, backlog);
    if (result)
        peer_socket_close_backlog((int)listener);
    SYS(close, folder);
    return result ?: listener;
}

void folder_remove(const struct folder_entry *entry)
{
    char path[LONGEST_FOLDER + 1 + sizeof(struct name)];
    snprintf(path, sizeof path, "%s/%s", conf_settings()->shm_folder, name_of(entry).text);
    SYS(unlinkat, AT_FDCWD, path, 0);
}
