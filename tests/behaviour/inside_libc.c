/* Calls that read, write or close a descriptor inside libc, and libc's second names for the common ones. */
#include <execinfo.h>
#include <spawn.h>
#include <sys/eventfd.h>
#include <wordexp.h>

#include "tests/support/tools.h"

__typeof__(read) __read;
__typeof__(write) __write;
__typeof__(close) __close;
__typeof__(select) __select;
int __poll(struct pollfd *fds, nfds_t count, int timeout);

CASE(second_names_transfer_and_wait, FAST)
{
    fd_set reading;
    FD_ZERO(&reading);
    FD_SET(fd, &reading);
    LOAD_BOTH_WAYS(fd);
    EXPECT(__poll(&(struct pollfd){fd, POLLIN, 0}, 1, 0), 1);
    EXPECT(__select(fd + 1, &reading, NULL, NULL, &(struct timeval){0}), 1);
    RECEIVES(__read(fd, inbox, 1), 1);
    SENDS(__write(fd, outgoing(1), 1), 1);
    TAKE(fd, LOAD - 1);
    FAR(take, LOAD + 1);
}

CASE(second_name_closes, ENDS)
{
    GIVE(fd, LOAD);
    OK(__close(fd));
    EXPECT(FAR(take_to_end, 0), LOAD);
}

CASE(eventfd_read, OPEN)
{
    eventfd_t value;
    ARRIVE(fd, sizeof value);
    set_nonblocking(fd, true);
    OK(eventfd_read(fd, &value));
    check_received(&value, sizeof value);
}

CASE(eventfd_write, OPEN)
{
    eventfd_t value;
    GIVE(fd, LOAD);
    write_outgoing(&value, sizeof value);
    OK(eventfd_write(fd, value));
    FAR(take, LOAD + count_sent(sizeof value));
}

FAR_STEP(take_one_frame)
{
    TAKE(fd, LOAD);
    EXPECT(recv(fd, inbox, 6, MSG_WAITALL), 6);
    return memcmp(inbox, "[0x1]\n", 6);
}

CASE(backtrace_symbols_fd, OPEN)
{
    GIVE(fd, LOAD);
    backtrace_symbols_fd(&(void *){(void *)1}, 1, fd);
    EXPECT(FAR(take_one_frame, 0), 0);
}

/* The kernel refuses these a socket, so they need no wrapper. */
CASE(calls_for_files_and_pipes_take_no_socket, FAST)
{
    int ends[2], file = outgoing_file(10);
    OK(pipe(ends));
    ARRIVE(fd, 1);
    EXPECT_ERROR(copy_file_range(file, &(off_t){0}, fd, NULL, 10, 0), EINVAL);
    EXPECT_ERROR(copy_file_range(fd, NULL, file, NULL, 1, 0), EINVAL);
    EXPECT_ERROR(tee(fd, ends[1], 1, 0), EINVAL);
    EXPECT_ERROR(vmsplice(fd, &(struct iovec){inbox, 1}, 1, 0), EBADF);
    EXPECT_ERROR(pread(fd, inbox, 1, 0), ESPIPE);
    EXPECT(sockatmark(fd), 0);
    TAKE(fd, 1);
}

CASE(socket_put_under_a_file, OPEN)
{
    FILE *file = fopen("/dev/null", "r+");
    LOAD_BOTH_WAYS(fd);
    OK(dup2(fd, fileno(file)));
    SENDS(fwrite(outgoing(10), 1, 10, file), 10);
    EXPECT(fflush(file), 0);
    FAR(take, LOAD + 10);
    RECEIVES(fread(inbox, 1, LOAD, file), LOAD);
}

enum closer { FCLOSE, FREOPEN, FREOPEN64, FCLOSEALL };

/* The FILE's number is taken from its structure, so the library learns of it only as it closes. */
BODY(close_a_file_with_bytes_in_it)
{
    FILE *file = fopen("/dev/null", "w");
    int number = OK(dup2(fd, file->_fileno));
    OK(close(fd));
    GIVE(number, LOAD);
    SENDS(fwrite(outgoing(10), 1, 10, file), 10);
    if (variant == FCLOSE) {
        EXPECT(fclose(file), 0);
    } else if (variant == FCLOSEALL) {
        EXPECT(fcloseall(), 0);
        OK(close(number));
    } else {
        EXPECT_TRUE((variant == FREOPEN ? freopen : freopen64)("/dev/null", "w", file));
        EXPECT(write(number, "not for the peer", 16), 16);
    }
    EXPECT(FAR(take_to_end, 0), LOAD + 10);
}
ROW(fclose_flushes_after_the_moved_bytes, ENDS, close_a_file_with_bytes_in_it, FCLOSE)
ROW(freopen_flushes_and_lets_go, ENDS, close_a_file_with_bytes_in_it, FREOPEN)
ROW(freopen64_flushes_and_lets_go, ENDS, close_a_file_with_bytes_in_it, FREOPEN64)
ROW(fcloseall_flushes_after_the_moved_bytes, ENDS, close_a_file_with_bytes_in_it, FCLOSEALL)

CASE(fclose_reports_a_failed_flush, ENDS)
{
    FILE *file = fdopen(fd, "w");
    signal(SIGPIPE, SIG_IGN);
    OK(shutdown(fd, SHUT_WR));
    EXPECT(fputc('x', file), 'x');
    EXPECT_ERROR(fclose(file), EPIPE);
}

static char *echo_command(int fd)
{
    static char command[64];
    snprintf(command, sizeof command, "$(head -c %d <&%d >&%d)", LOAD, fd, fd);
    return command;
}

CASE(wordexp_runs_a_command_on_the_socket, OPEN)
{
    wordexp_t words;
    ARRIVE(fd, LOAD);
    EXPECT(wordexp(echo_command(fd), &words, 0), 0);
    wordfree(&words);
    FAR(take_back, LOAD);
    count_skipped(LOAD);
}

CASE(spawn_actions_older_than_the_socket, OPEN)
{
    enum { SOURCE = 40, TARGET = 9 };
    posix_spawn_file_actions_t actions;
    pid_t child;
    EXPECT(posix_spawn_file_actions_init(&actions), 0);
    EXPECT(posix_spawn_file_actions_adddup2(&actions, SOURCE, TARGET), 0);
    OK(fcntl(fd, F_SETFD, FD_CLOEXEC));
    OK(dup3(fd, SOURCE, O_CLOEXEC));
    ARRIVE(fd, LOAD);
    EXPECT(posix_spawn(&child, "/bin/sh", &actions, NULL, (char *[]){"sh", "-c", echo_command(TARGET), NULL}, environ),
           0);
    EXPECT(posix_spawn_file_actions_destroy(&actions), 0);
    FAR(take_back, LOAD);
    count_skipped(LOAD);
    expect_success(child);
}
