#include "tests/peers/echo.h"

#include <dirent.h>
#include <sys/resource.h>
#include <sys/un.h>
#include <sys/wait.h>

int listen_on_port(int *port)
{
    union address address = near_address(NATIVE, *port);
    socklen_t size = address_size(&address);
    int listener = OK(socket(address.any.sa_family, SOCK_STREAM, 0));
    set_option(listener, SOL_SOCKET, SO_REUSEPORT, 1);
    OK(bind(listener, &address.any, size));
    OK(listen(listener, SOMAXCONN));
    OK(getsockname(listener, &address.any, &size));
    *port = port_of(&address);
    return listener;
}

int connect_to_port(int port)
{
    union address address = near_address(NATIVE, port);
    int fd = OK(socket(address.any.sa_family, SOCK_STREAM, 0));
    OK(connect(fd, &address.any, address_size(&address)));
    return fd;
}

pid_t start_server(void (*serve)(int listener), int listener)
{
    enum { MOST_INHERITED = 1024 };
    pid_t server = OK(fork());
    if (server) {
        OK(close(listener));
        return server;
    }
    for (int fd = STDERR_FILENO + 1; fd < MOST_INHERITED; fd++)
        if (fd != listener)
            close(fd);
    serve(listener);
    _exit(0);
}

void end_server(pid_t server)
{
    OK(kill(server, SIGKILL));
    EXPECT(waitpid(server, NULL, 0), server);
}

static bool reply(int fd)
{
    char bytes[4 * KIB];
    long count = recv(fd, bytes, sizeof bytes, 0);
    if (count > 0)
        EXPECT(send(fd, bytes, (size_t)count, MSG_NOSIGNAL), count);
    else
        OK(close(fd));
    return count > 0;
}

long serve_one(int fd)
{
    while (reply(fd))
        continue;
    return 0;
}

void serve_by_epoll(int listener)
{
    for (int set = epoll_with(listener, EPOLLIN);;) {
        struct epoll_event event;
        if (epoll_wait(set, &event, 1, -1) < 1) /* it was stopped */
            continue;
        if (event.data.fd == listener)
            OK(epoll_change(set, EPOLL_CTL_ADD, OK(accept(listener, NULL, NULL)), EPOLLIN));
        else
            reply(event.data.fd);
    }
}

bool echo(int fd)
{
    static _Atomic uint64_t rounds;
    uint64_t sent = scramble(++rounds), received = 0;
    long before = kernel_received(fd);
    EXPECT(send(fd, &sent, sizeof sent, 0), sizeof sent);
    EXPECT(recv(fd, &received, sizeof received, MSG_WAITALL), sizeof received);
    EXPECT(received, sent);
    return kernel_received(fd) == before;
}

static bool all_echo_off_tcp(const int *fds, size_t count)
{
    bool all = true;
    for (size_t i = 0; i < count; i++)
        all &= echo(fds[i]);
    return all;
}

void echo_until_moved(const int *fds, size_t count)
{
    AWAIT(all_echo_off_tcp(fds, count));
}

int count_library_descriptors(pid_t process)
{
    char path[64];
    struct rlimit limit;
    OK(prlimit(process, RLIMIT_NOFILE, NULL, &limit));
    snprintf(path, sizeof path, "/proc/%d/fd", process);
    DIR *folder = opendir(path);
    EXPECT_TRUE(folder);
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += strtoul(entry->d_name, NULL, 10) >= limit.rlim_cur * 9 / 10;
    OK(closedir(folder));
    return count;
}

static bool has_rendezvous_name(int fd, long call)
{
    struct sockaddr_un name = {0};
    return !RAW(call, fd, (long)&name, (long)&(socklen_t){sizeof name}) && name.sun_family == AF_UNIX &&
           !strncmp(name.sun_path + 1, "libsdp/", strlen("libsdp/"));
}

int count_links(void)
{
    DIR *folder = opendir("/proc/self/fd");
    EXPECT_TRUE(folder);
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        count += has_rendezvous_name(fd, SYS_getsockname) || has_rendezvous_name(fd, SYS_getpeername);
    }
    OK(closedir(folder));
    return count;
}

void set_descriptor_limit(long limit)
{
    OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)limit, (rlim_t)limit}));
}
