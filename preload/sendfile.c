/* sendfile to a moved connection: what is in memory is read into the ring, and the rest passes through a buffer and
 * `send`. */
#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "preload/table/io.h"
#include "preload/table/track.h"
#include "sdp_core/base/scratch.h"
#include "sdp_core/connection/claim.h"

enum { LONG_PIECE = 16 << 10, SHORT_PIECE = 1 << 10, BULK = 1 << 20, ONLY_THE_KERNEL_CAN = -2 };

static bool is_regular_file(int fd)
{
    struct stat status = {0};
    return !SYS(fstat, fd, &status) && S_ISREG(status.st_mode);
}

static bool is_open_for_reading(int fd)
{
    long flags = SYS(fcntl, fd, F_GETFL);
    return flags >= 0 && (flags & O_ACCMODE) != O_WRONLY;
}

struct copy {
    int socket, file;
    off_t from;
    size_t count, done;
    int error; /* of the last send */
    enum { FILE_ANSWERS_NOWAIT, FILE_IS_MEMORY, FILE_MAY_WAIT } kind;
};

enum outcome { SENT_WHOLE, SOCKET_FULL, SEND_FAILED, FILE_ENDED, READ_FAILED };

static enum outcome send_piece(struct copy *copy, char *buffer, size_t size, int flags)
{
    long length =
        SYS(pread64, copy->file, buffer, least(copy->count - copy->done, size), copy->from + (off_t)copy->done);
    if (length <= 0)
        return length ? READ_FAILED : FILE_ENDED;
    ssize_t sent = send(copy->socket, buffer, (size_t)length, flags | (copy->done ? MSG_NOSIGNAL : 0));
    copy->error = sent < 0 ? errno : 0;
    if (sent < 0)
        return errno == EAGAIN ? SOCKET_FULL : SEND_FAILED;
    copy->done += (size_t)sent;
    return sent == length ? SENT_WHOLE : SOCKET_FULL;
}

/* A fiber's stack has no room for this buffer. It is held only while signals are deferred, so this send must not wait.
 */
static enum outcome send_long_piece(struct copy *copy)
{
    int cancellation;
    deferral_enter();
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    char *buffer = scratch_take(LONG_PIECE);
    enum outcome outcome = buffer ? send_piece(copy, buffer, LONG_PIECE, MSG_DONTWAIT) : SOCKET_FULL;
    scratch_give(buffer);
    pthread_setcancelstate(cancellation, NULL);
    deferral_leave();
    return outcome;
}

/* False if the next piece has to go through a buffer. */
static bool read_into_ring(struct copy *copy)
{
    struct connection *c = connection_at(copy->socket);
    if (!c || copy->kind == FILE_MAY_WAIT)
        return false;
    ssize_t length = quick_send_file(copy->socket, copy->file, copy->from + (off_t)copy->done, copy->count - copy->done,
                                     copy->kind == FILE_IS_MEMORY ? 0 : RWF_NOWAIT, &c->stream.out);
    if (length == -EOPNOTSUPP && copy->kind == FILE_ANSWERS_NOWAIT) {
        /* Only files in memory have seals. fstatfs would ask a network file system's server. */
        copy->kind = SYS(fcntl, copy->file, F_GET_SEALS) >= 0 ? FILE_IS_MEMORY : FILE_MAY_WAIT;
        return true;
    }
    copy->done += length > 0 ? (size_t)length : 0;
    return length > 0;
}

static OUT_OF_LINE ssize_t send_pieces(int socket, int file, off_t from, size_t count)
{
    struct copy copy = {socket, file, from, count, .done = 0};
    enum outcome outcome = SENT_WHOLE;
    int saved = errno;
    while (outcome == SENT_WHOLE && copy.done < count) {
        char buffer[SHORT_PIECE];
        if (read_into_ring(&copy))
            continue;
        if (count - copy.done <= sizeof buffer || (outcome = send_long_piece(&copy)) == SOCKET_FULL)
            outcome = send_piece(&copy, buffer, sizeof buffer, 0);
    }
    errno = saved;
    if (!copy.done && outcome == READ_FAILED)
        return ONLY_THE_KERNEL_CAN;
    if (!copy.done && copy.error && outcome != FILE_ENDED)
        return libc_result(-copy.error);
    if (copy.error == ECONNRESET && connection_at(socket))
        connection_at(socket)->stream.error = copy.error;
    return (ssize_t)copy.done;
}

static ssize_t send_file(int socket, int file, off_t *offset, size_t count)
{
    off_t from = offset ? *offset : SYS(lseek, file, 0, SEEK_CUR);
    ssize_t sent = ONLY_THE_KERNEL_CAN;
    if (from >= 0 && is_regular_file(file))
        sent = send_pieces(socket, file, from, least(count, LONGEST_CALL));
    if ((!sent || sent == ONLY_THE_KERNEL_CAN) && !is_open_for_reading(file))
        return libc_result(-EBADF);
    if (sent > 0 && offset)
        *offset += sent;
    else if (sent > 0)
        SYS(lseek, file, from + sent, SEEK_SET);
    return sent;
}

WRAPPER ssize_t sendfile(int socket, int file, off_t *offset, size_t count)
{
    struct connection *c = connection_at(socket);
    struct ticket ticket = {0};
    hand_over_for(file, "sendfile from a socket");
    if (c)
        connection_claim_for(c, WRITING);
    /* One long blocking call would stay on TCP to its end, so it goes in pieces while a move is still to be tried. */
    bool in_pieces = c && c->mode == MODE_PLAIN && count >= BULK && c->reason == REASON_NOT_BUSY;
    if (c && (in_pieces || !plain_enter(&ticket, c, &c->stream.out))) {
        ssize_t sent = send_file(socket, file, offset, count);
        if (sent != ONLY_THE_KERNEL_CAN)
            return sent;
        hand_over_for(socket, "sendfile");
    }
    ssize_t sent = REAL(sendfile)(socket, file, offset, count);
    plain_leave(&ticket, sent);
    return sent;
}
ALSO_WRAPS(sendfile64, sendfile);
