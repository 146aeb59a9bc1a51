/* sendfile to a moved connection: the file's bytes pass through a buffer on the stack. */
#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "preload/io.h"
#include "preload/track.h"
#include "sdp_core/share.h"

enum { PIECE = 16 << 10, BULK = 1 << 20, ONLY_THE_KERNEL_CAN = -2 };

static bool is_regular_file(int fd)
{
    struct stat status = {0};
    return !SYS(fstat, fd, &status) && S_ISREG(status.st_mode);
}

static OUT_OF_LINE ssize_t send_pieces(int socket, int file, off_t from, size_t count)
{
    char piece[PIECE];
    size_t done = 0;
    int saved = errno;
    for (bool whole = true; whole && done < count;) {
        long length = SYS(pread64, file, piece, least(count - done, sizeof piece), from + (off_t)done);
        if (length < 0 && !done)
            return ONLY_THE_KERNEL_CAN;
        ssize_t sent = length > 0 ? send(socket, piece, (size_t)length, done ? MSG_NOSIGNAL : 0) : 0;
        if (sent < 0 && !done)
            return -1;
        if (sent < 0 && errno == ECONNRESET && connection_at(socket))
            connection_at(socket)->error = errno;
        done += sent > 0 ? (size_t)sent : 0;
        whole = sent > 0 && sent == length;
    }
    errno = saved;
    return (ssize_t)done;
}

static ssize_t send_file(int socket, int file, off_t *offset, size_t count)
{
    long access = SYS(fcntl, file, F_GETFL);
    if (access < 0 || (access & O_ACCMODE) == O_WRONLY)
        return libc_result(-EBADF);
    off_t from = offset ? *offset : SYS(lseek, file, 0, SEEK_CUR);
    if (from < 0 || !is_regular_file(file))
        return ONLY_THE_KERNEL_CAN;
    ssize_t sent = send_pieces(socket, file, from, least(count, LONGEST_CALL));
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
    hand_over(file, REASON_UNUSUAL_CALL);
    if (c)
        share_claim(c);
    /* One long blocking call would stay on TCP to its end, so it goes in pieces while a move is still to be tried. */
    bool in_pieces = c && c->mode == MODE_PLAIN && count >= BULK && c->reason == REASON_NOT_BUSY;
    if (c && (in_pieces || !plain_enter(&ticket, c, &c->out))) {
        ssize_t sent = send_file(socket, file, offset, count);
        if (sent != ONLY_THE_KERNEL_CAN)
            return sent;
        hand_over(socket, REASON_UNUSUAL_CALL);
    }
    ssize_t sent = REAL(sendfile)(socket, file, offset, count);
    plain_leave(&ticket, sent);
    return sent;
}
ALSO_WRAPS(sendfile64, sendfile);
