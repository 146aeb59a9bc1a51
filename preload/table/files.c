#include "preload/table/files.h"

#include <stdio.h>
#include <stdio_ext.h>
#include <unistd.h>

#include "preload/libc/real.h"
#include "preload/table/track.h"

enum { KNOWN_NUMBERS = 1 << 16, WORD_BITS = 64 };

/* glibc's list of every open FILE. */
extern FILE *_IO_list_all;
void _IO_list_lock(void);
void _IO_list_unlock(void);

/* The descriptors of the FILEs that fdopen made or fileno was asked about: dup2 may put a socket there. */
static _Atomic uint64_t numbers[KNOWN_NUMBERS / WORD_BITS];

static uint64_t bit_of(int fd)
{
    return UINT64_C(1) << fd % WORD_BITS;
}

bool stdio_uses(int fd)
{
    return fd <= STDERR_FILENO || (fd < KNOWN_NUMBERS && numbers[fd / WORD_BITS] & bit_of(fd));
}

static int note_number(int fd)
{
    if (!stdio_uses(fd) && fd < KNOWN_NUMBERS)
        numbers[fd / WORD_BITS] |= bit_of(fd);
    return fd;
}

WRAPPER FILE *fdopen(int fd, const char *mode)
{
    hand_over(fd, REASON_STDIO);
    FILE *file = REAL(fdopen)(fd, mode);
    if (file)
        note_number(fd);
    return file;
}
ALSO_WRAPS(_IO_fdopen, fdopen);

WRAPPER int fileno(FILE *file)
{
    return note_number(REAL(fileno)(file));
}
ALSO_WRAPS(fileno_unlocked, fileno);

/* Before libc closes the FILE's descriptor. Returns the error of flushing to a socket, which libc will not meet. */
static int let_go(FILE *file)
{
    int fd = file ? file->_fileno : -1, error = 0;
    if (connection_at(fd)) {
        hand_over(fd, REASON_STDIO);
        if (__fpending(file) && fflush(file))
            error = errno;
    }
    untrack(fd);
    if (fd > STDERR_FILENO && stdio_uses(fd))
        numbers[fd / WORD_BITS] &= ~bit_of(fd);
    return error;
}

WRAPPER int fclose(FILE *file)
{
    deferral_note_allocation();
    int error = let_go(file), result = REAL(fclose)(file);
    return error ? (int)libc_result(-error) : result;
}
ALSO_WRAPS(_IO_fclose, fclose);

WRAPPER int pclose(FILE *file)
{
    let_go(file);
    return REAL(pclose)(file);
}

/* The new file takes the old one's number. */
static FILE *reopen(__typeof__(freopen) *call, const char *path, const char *mode, FILE *file)
{
    bool is_known = stdio_uses(file->_fileno);
    let_go(file);
    file = call(path, mode, file);
    if (file && is_known)
        note_number(file->_fileno);
    return file;
}

WRAPPER FILE *freopen(const char *path, const char *mode, FILE *file)
{
    return reopen(REAL(freopen), path, mode, file);
}

WRAPPER FILE *freopen64(const char *path, const char *mode, FILE *file)
{
    return reopen(REAL(freopen64), path, mode, file);
}

/* The lowest descriptor above `fd` that a FILE has and that is one of our sockets, or -1. */
static int next_socket_of_a_file(int fd)
{
    int next = -1;
    _IO_list_lock();
    for (const FILE *file = _IO_list_all; file; file = file->_chain)
        if (file->_fileno > fd && (next < 0 || file->_fileno < next) && connection_at(file->_fileno))
            next = file->_fileno;
    _IO_list_unlock();
    return next;
}

/* glibc's flushes every FILE, and closes no descriptor. */
WRAPPER int fcloseall(void)
{
    for (int fd = -1; (fd = next_socket_of_a_file(fd)) >= 0;)
        hand_over(fd, REASON_STDIO);
    return REAL(fcloseall)();
}
