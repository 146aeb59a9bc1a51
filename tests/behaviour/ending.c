/* Half-close, close, linger, resets, and a peer that exits, stops or is killed. */
#include "tests/support/tools.h"

enum { EVERY_EVENT = POLLIN | POLLOUT | POLLRDHUP };

static void await_reset(int fd)
{
    AWAIT(events_now(fd, 0) == (POLLERR | POLLHUP));
}

BODY(close_after_sending)
{
    GIVE(fd, variant);
    OK(close(fd));
    EXPECT(FAR(take_to_end, 0), variant);
}
ROW(close_gives_end_of_file, ENDS, close_after_sending, 0)
ROW(close_delivers_unread_bytes, ENDS, close_after_sending, 30000)

CASE(close_delivers_a_full_buffer, ENDS)
{
    long count = fill(fd);
    OK(close(fd));
    EXPECT(FAR(take_to_end, 0), count);
}

CASE(closed_descriptor_is_bad, ENDS)
{
    errno = EDOM;
    OK(close(fd));
    EXPECT(errno, EDOM);
    EXPECT_ERROR(read(fd, inbox, 1), EBADF);
    EXPECT_ERROR(send(fd, inbox, 1, 0), EBADF);
    EXPECT_ERROR(close(fd), EBADF);
    EXPECT(events_now(fd, POLLIN), POLLNVAL);
}

CASE(end_of_file_repeats, ENDS)
{
    FAR(give, 10);
    FAR(close, 0);
    TAKE(fd, 10);
    EXPECT(read(fd, inbox, 1), 0);
    EXPECT(recv(fd, inbox, 1, MSG_PEEK), 0);
    EXPECT(recv(fd, inbox, 1, MSG_DONTWAIT), 0);
    EXPECT(events_now(fd, EVERY_EVENT), EVERY_EVENT);
    EXPECT(get_option(fd, SOL_SOCKET, SO_ERROR), 0);
}

CASE(close_wakes_the_blocked_peer, ENDS)
{
    struct task reader;
    start_blocked_task(&reader, receive_byte, fd);
    FAR(close, 0);
    EXPECT(finish_task(&reader), 0);
}

CASE(half_close_keeps_the_other_direction, ENDS)
{
    GIVE(fd, 1000);
    OK(shutdown(fd, SHUT_WR));
    EXPECT(FAR(take_to_end, 0), 1000);
    FAR_START(give, MIB);
    TAKE(fd, MIB);
    FAR_FINISH();
    FAR(close, 0);
    EXPECT(read(fd, inbox, 1), 0);
}

CASE(half_close_keeps_the_other_direction_on_its_path, ENDS)
{
    OK(shutdown(fd, SHUT_WR));
    EXPECT(FAR(take_to_end, 0), 0);
    long before = kernel_received(fd);
    ARRIVE(fd, 1000);
    TAKE(fd, 1000);
    EXPECT(kernel_received(fd) - before, job.path == PATH_TCP ? 1000 : 0);
}

CASE(half_close_follows_a_full_buffer, ENDS)
{
    long count = fill(fd);
    OK(shutdown(fd, SHUT_WR));
    EXPECT(FAR(take_to_end, 0), count);
}

CASE(rdhup_comes_while_bytes_are_unread, ENDS)
{
    FAR(give, 10);
    FAR(shutdown, SHUT_WR);
    EXPECT(events_soon(fd, POLLRDHUP), POLLRDHUP);
    EXPECT(unread_bytes(fd), 10);
    RECEIVES(recv(fd, inbox, 100, MSG_DONTWAIT), 10);
    EXPECT(recv(fd, inbox, 100, MSG_DONTWAIT), 0);
}

CASE(two_half_closes_hang_up, ENDS)
{
    OK(shutdown(fd, SHUT_WR));
    EXPECT(events_now(fd, EVERY_EVENT), POLLOUT);
    FAR(shutdown, SHUT_WR);
    EXPECT(events_soon(fd, 0), POLLHUP);
    EXPECT(events_now(fd, EVERY_EVENT), EVERY_EVENT | POLLHUP);
}

CASE(shutting_down_reads_keeps_what_arrived, ENDS)
{
    ARRIVE(fd, 10);
    OK(shutdown(fd, SHUT_RD));
    RECEIVES(read(fd, inbox, 100), 10);
    EXPECT(read(fd, inbox, 100), 0);
    EXPECT(events_now(fd, EVERY_EVENT), EVERY_EVENT);
    GIVE(fd, 10);
    FAR(take, 10);
}

CASE(shutting_down_both_hangs_up_at_once, ENDS)
{
    GIVE(fd, 10);
    OK(shutdown(fd, SHUT_RDWR));
    EXPECT(events_now(fd, EVERY_EVENT), EVERY_EVENT | POLLHUP);
    EXPECT(read(fd, inbox, 1), 0);
    EXPECT(FAR(take_to_end, 0), 10);
}

CASE(bad_shutdown_changes_nothing, FAST)
{
    EXPECT_ERROR(shutdown(fd, 7), EINVAL);
}

CASE(sigpipe_unless_nosignal, ENDS)
{
    catch_signal(SIGPIPE, count_signal, 0);
    OK(shutdown(fd, SHUT_WR));
    EXPECT_ERROR(send(fd, inbox, 1, MSG_NOSIGNAL), EPIPE);
    EXPECT(signals_caught, 0);
    EXPECT_ERROR(write(fd, inbox, 1), EPIPE);
    EXPECT(signals_caught, 1);
    EXPECT_ERROR(writev(fd, &(struct iovec){inbox, 1}, 1), EPIPE);
    EXPECT(signals_caught, 2);
}

CASE(writing_to_a_closed_peer_breaks_the_pipe, ENDS)
{
    catch_signal(SIGPIPE, count_signal, 0);
    FAR(close, 0);
    EXPECT(read(fd, inbox, 1), 0);
    EXPECT(write(fd, inbox, 1), 1);
    await_reset(fd);
    EXPECT_ERROR(write(fd, inbox, 1), EPIPE);
    EXPECT(signals_caught, 1);
}

CASE(close_with_unread_bytes_resets, ENDS)
{
    ARRIVE(fd, 10);
    OK(close(fd));
    EXPECT(FAR(take_to_reset, 0), 0);
}

CASE(linger_0_resets, ENDS)
{
    set_linger(fd, 1, 0);
    OK(close(fd));
    EXPECT(FAR(take_to_reset, 0), 0);
}

CASE(linger_0_taken_back_closes_cleanly, ENDS)
{
    set_linger(fd, 1, 0);
    set_linger(fd, 0, 0);
    close_after_sending(fd, 1000);
}

CASE(lingering_close_delivers, ENDS)
{
    set_linger(fd, 1, 60);
    long count = fill(fd);
    FAR_START(take_to_end, 0);
    OK(close(fd));
    EXPECT(FAR_FINISH(), count);
}

CASE(disconnecting_resets, ENDS)
{
    OK(connect(fd, &(struct sockaddr){.sa_family = AF_UNSPEC}, sizeof(struct sockaddr)));
    EXPECT(FAR(take_to_reset, 0), 0);
}

CASE(reset_is_reported_once_by_recv, ENDS)
{
    FAR(reset, 0);
    EXPECT_ERROR(read(fd, inbox, 1), ECONNRESET);
    EXPECT(read(fd, inbox, 1), 0);
    EXPECT(get_option(fd, SOL_SOCKET, SO_ERROR), 0);
    EXPECT_ERROR(send(fd, inbox, 1, MSG_NOSIGNAL), EPIPE);
}

CASE(reset_is_reported_once_by_send, ENDS)
{
    FAR(reset, 0);
    await_reset(fd);
    EXPECT_ERROR(write(fd, inbox, 1), ECONNRESET);
    EXPECT_ERROR(send(fd, inbox, 1, MSG_NOSIGNAL), EPIPE);
    EXPECT(read(fd, inbox, 1), 0);
}

CASE(reset_is_reported_once_by_so_error, ENDS)
{
    FAR(reset, 0);
    await_reset(fd);
    EXPECT(events_now(fd, EVERY_EVENT), EVERY_EVENT | POLLERR | POLLHUP);
    EXPECT(get_option(fd, SOL_SOCKET, SO_ERROR), ECONNRESET);
    EXPECT(get_option(fd, SOL_SOCKET, SO_ERROR), 0);
    EXPECT(events_now(fd, EVERY_EVENT), EVERY_EVENT | POLLHUP);
    EXPECT(read(fd, inbox, 1), 0);
}

CASE(reset_does_not_hide_what_arrived, ENDS)
{
    ARRIVE(fd, 1000);
    FAR(reset, 0);
    await_reset(fd);
    RECEIVES(read(fd, inbox, 2000), 1000);
    EXPECT_ERROR(read(fd, inbox, 1), ECONNRESET);
}

static long send_until_refused(int fd)
{
    while (send(fd, inbox, sizeof inbox, MSG_NOSIGNAL) > 0)
        continue;
    return -1;
}

BODY(wake_blocked_writer)
{
    struct task writer;
    start_blocked_task(&writer, send_until_refused, fd);
    if (variant == SIGKILL)
        FAR(die, 0);
    else
        FAR(reset, 0);
    finish_task(&writer);
    EXPECT_TRUE(errno == ECONNRESET || errno == EPIPE);
}
ROW(reset_wakes_a_blocked_writer, ENDS, wake_blocked_writer, 0)
ROW(killed_peer_wakes_a_blocked_writer, ENDS, wake_blocked_writer, SIGKILL)

CASE(shutdown_wakes_a_blocked_writer, ENDS)
{
    struct task writer;
    start_blocked_task(&writer, send_until_refused, fd);
    OK(shutdown(fd, SHUT_WR));
    EXPECT_ERROR(finish_task(&writer), EPIPE);
}

CASE(both_ends_close_at_once, ENDS)
{
    FAR_START(close, 0);
    OK(close(fd));
    FAR_FINISH();
}

enum exit_call { EXIT, POSIX_EXIT, C_EXIT, QUICK_EXIT, SYSCALL_EXIT };

FAR_STEP(give_and_exit)
{
    GIVE(fd, 30000);
    announce_end(0);
    if (argument == SYSCALL_EXIT)
        syscall(SYS_exit_group, 0);
    void (*const calls[])(int) = {exit, _exit, _Exit, quick_exit};
    calls[EXPECT_RANGE(argument, EXIT, QUICK_EXIT)](0);
    return 0;
}

BODY(exit_without_close)
{
    FAR(give_and_exit, variant);
    TAKE(fd, 30000);
    EXPECT(read(fd, inbox, 1), 0);
}
ROW(exit_delivers, ENDS, exit_without_close, EXIT)
ROW(posix_exit_delivers, ENDS, exit_without_close, POSIX_EXIT)
ROW(c_exit_delivers, ENDS, exit_without_close, C_EXIT)
ROW(quick_exit_delivers, ENDS, exit_without_close, QUICK_EXIT)
ROW(syscall_exit_group_delivers, ENDS, exit_without_close, SYSCALL_EXIT)

static void give_last_words(void)
{
    GIVE(current_end()->fd, 10);
}

FAR_STEP(give_at_exit)
{
    return EXPECT(atexit(give_last_words), 0);
}

CASE(exit_handler_still_sends, ENDS)
{
    FAR(give_at_exit, 0);
    FAR(exit, 0);
    TAKE(fd, 10);
    EXPECT(read(fd, inbox, 1), 0);
}

CASE(exit_with_unread_bytes_resets, ENDS)
{
    GIVE(fd, 10);
    FAR(await_bytes, 10);
    FAR(exit, 0);
    EXPECT_ERROR(read(fd, inbox, 1), ECONNRESET);
}

static long give_for_ever(int fd)
{
    long count;
    while ((count = send(fd, outgoing(1000), 1000, MSG_NOSIGNAL)) > 0)
        count_sent(count);
    return count;
}

FAR_STEP(exit_among_busy_threads)
{
    static struct task reader, writer;
    start_blocked_task(&reader, receive_byte, fd);
    start_task(&writer, give_for_ever, fd);
    AWAIT(current_end()->sent > 20000);
    return far_exit(fd, 0);
}

CASE(exit_races_with_other_threads, ENDS)
{
    FAR_START(exit_among_busy_threads, 0);
    EXPECT(take_rest(fd), 0);
    long accepted = FAR_FINISH();
    EXPECT_RANGE(current_end()->received, accepted, accepted + 1000);
}

CASE(stopped_peer_blocks_no_send, STALLS)
{
    FAR(stop, 0);
    GIVE(fd, 30000);
    EXPECT_ERROR(recv(fd, inbox, 1, MSG_DONTWAIT), EAGAIN);
    FAR(continue, 0);
    FAR(take, 30000);
}

CASE(stopped_peers_bytes_can_be_read, STALLS)
{
    ARRIVE(fd, 30000);
    FAR(stop, 0);
    TAKE(fd, 30000);
    FAR(continue, 0);
}

CASE(stopped_peer_blocks_no_close, ENDS)
{
    FAR(stop, 0);
    GIVE(fd, 30000);
    OK(close(fd));
    FAR(continue, 0);
    EXPECT(FAR(take_to_end, 0), 30000);
}

/* Promise 1: on verbs a killed peer may look like a reset. */
CASE(killed_peer_leaves_what_arrived, ENDS)
{
    ARRIVE(fd, 30000);
    FAR(die, 0);
    TAKE(fd, 30000);
    long result = read(fd, inbox, 1);
    if (job.path == PATH_VERBS && result != 0)
        EXPECT_ERROR(result, ECONNRESET);
    else
        EXPECT(result, 0);
}

CASE(killed_peer_wakes_epoll, ENDS)
{
    int set = epoll_with(fd, EPOLLIN | EPOLLRDHUP);
    FAR_START(die, 0);
    EXPECT(epoll_events(set, fd, patience_ms()) & (EPOLLIN | EPOLLRDHUP), EPOLLIN | EPOLLRDHUP);
    FAR_FINISH();
}
