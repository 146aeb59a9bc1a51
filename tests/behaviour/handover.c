/* A socket given to stdio, to the standard descriptors, or to another process by SCM_RIGHTS. */
#include <stdarg.h>

#include "tests/behaviour/passing.h"
#include "tests/support/tools.h"

int __dprintf_chk(int fd, int flag, const char *format, ...);

CASE(fdopen_reads_and_writes, OPEN)
{
    LOAD_BOTH_WAYS(fd);
    FILE *input = fdopen(fd, "r");
    FILE *output = fdopen(dup(fd), "w");
    EXPECT_TRUE(input && output);
    RECEIVES(fread(inbox, 1, LOAD, input), LOAD);
    SENDS(fwrite(outgoing(10), 1, 10, output), 10);
    EXPECT(fclose(output), 0);
    FAR(take, LOAD + 10);
}

CASE(fclose_closes_and_frees_the_number, ENDS)
{
    GIVE(fd, LOAD);
    FILE *stream = fdopen(fd, "w");
    EXPECT_TRUE(stream);
    EXPECT(fclose(stream), 0);
    EXPECT(FAR(take_to_end, 0), LOAD);
    prove_still_on_path(open_connection((struct opening){0}));
}

static int print_by_list(int fd, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int count = vdprintf(fd, format, arguments);
    va_end(arguments);
    return count;
}

enum printer { DPRINTF, VDPRINTF, DPRINTF_CHK };

BODY(print_to_the_socket)
{
    LOAD_BOTH_WAYS(fd);
    char byte = *outgoing(1);
    if (variant == DPRINTF_CHK)
        SENDS(__dprintf_chk(fd, 1, "%c", byte), 1);
    else
        SENDS((variant == DPRINTF ? dprintf : print_by_list)(fd, "%c", byte), 1);
    UNLOAD_BOTH_WAYS(fd);
    FAR(take, 1);
}
ROW(dprintf, OPEN, print_to_the_socket, DPRINTF)
ROW(vdprintf, OPEN, print_to_the_socket, VDPRINTF)
ROW(dprintf_chk, OPEN, print_to_the_socket, DPRINTF_CHK)

CASE(dup2_onto_stdin, OPEN)
{
    LOAD_BOTH_WAYS(fd);
    OK(dup2(fd, STDIN_FILENO));
    RECEIVES(fread(inbox, 1, LOAD, stdin), LOAD);
    FAR(take, LOAD);
}

static void give_by(FILE *stream)
{
    SENDS(fwrite(outgoing(10), 1, 10, stream), 10);
    EXPECT(fflush(stream), 0);
    FAR(take, 10);
}

BODY(become_output)
{
    LOAD_BOTH_WAYS(fd);
    if (variant == STDOUT_FILENO) {
        OK(close(STDOUT_FILENO));
        EXPECT(dup(fd), STDOUT_FILENO);
    } else {
        OK(dup3(fd, STDERR_FILENO, 0));
    }
    give_by(variant == STDOUT_FILENO ? stdout : stderr);
    UNLOAD_BOTH_WAYS(fd);
}
ROW(dup_into_stdout, OPEN, become_output, STDOUT_FILENO)
ROW(dup3_onto_stderr, OPEN, become_output, STDERR_FILENO)

CASE(socket_born_as_stdout_stays_on_tcp, UNCONNECTED | ONE_ROLE | OPEN)
{
    OK(close(STDOUT_FILENO));
    fd = (int)EXPECT(open_connection((struct opening){.cold = true}), STDOUT_FILENO);
    prove_stays_on_tcp(fd);
    give_by(stdout);
}

CASE(return_with_both_windows_full, OPEN)
{
    long sent = fill(fd);
    long far_sent = FAR(fill, 0);
    EXPECT_TRUE(fdopen(dup(fd), "w"));
    TAKE(fd, far_sent);
    FAR(take, sent);
}

CASE(both_ends_return_at_once, OPEN)
{
    LOAD_BOTH_WAYS(fd);
    FAR_START(give_by_stdio, 10);
    EXPECT_TRUE(fdopen(dup(fd), "w"));
    FAR_FINISH();
    UNLOAD_BOTH_WAYS(fd);
    TAKE(fd, 10);
}

BODY(pass_to_a_stranger)
{
    int channel[2];
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, channel));
    pid_t child = OK(fork());
    if (child == 0) {
        fd = receive_descriptor(channel[1], 0);
        current_end()->fd = fd;
        UNLOAD_BOTH_WAYS(fd);
        return;
    }
    fd = open_connection((struct opening){0});
    LOAD_BOTH_WAYS(fd);
    EXPECT(send_descriptor(channel[0], fd, variant), 1);
    OK(close(fd));
    expect_success(child);
    exit(0);
}
ROW(scm_rights, UNCONNECTED | OPEN, pass_to_a_stranger, false)
ROW(scm_rights_by_sendmmsg, UNCONNECTED | OPEN, pass_to_a_stranger, true)

CASE(scm_rights_and_both_go_on, OPEN)
{
    int channel[2];
    OK(socketpair(AF_UNIX, SOCK_DGRAM, 0, channel));
    LOAD_BOTH_WAYS(fd);
    EXPECT(send_descriptor(channel[0], fd, false), 1);
    int copy = receive_descriptor(channel[1], 0);
    UNLOAD_BOTH_WAYS(copy);
    for (int i = 0; i < 50; i++) {
        prove_open(i % 2 ? fd : copy);
        sleep_us(100);
    }
}
