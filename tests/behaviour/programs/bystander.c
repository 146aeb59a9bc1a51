/* Uses the wrapped calls on everything but TCP, then prints how many threads and descriptors it has. */
#include <dirent.h>
#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define MUST(call) ((call) < 0 ? err(1, #call) : (void)0)

static void list(const char *folder)
{
    DIR *listing = opendir(folder);
    if (!listing)
        err(1, "%s", folder);
    int count = 0;
    while (readdir(listing))
        count++;
    closedir(listing);
    printf("%s: %d\n", folder, count - 2);
}

static void pass_bytes(const int ends[2])
{
    char byte;
    struct epoll_event event = {.events = EPOLLIN};
    int set = epoll_create1(0);
    MUST(epoll_ctl(set, EPOLL_CTL_ADD, ends[0], &event));
    MUST(fcntl(dup(ends[0]), F_SETFL, O_NONBLOCK));
    for (int i = 0; i < 100; i++) {
        MUST(write(ends[1], "x", 1));
        MUST(poll(&(struct pollfd){ends[0], POLLIN, 0}, 1, -1));
        MUST(epoll_wait(set, &event, 1, -1));
        MUST(read(ends[0], &byte, 1));
    }
    MUST(close(ends[1]));
}

int main(void)
{
    int ends[2];
    MUST(pipe(ends));
    pass_bytes(ends);
    MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    pass_bytes(ends);
    MUST(socket(AF_UNIX, SOCK_STREAM, 0));
    MUST(socket(AF_INET, SOCK_DGRAM, 0));
    if (!dlopen("$ORIGIN/plug_in.so", RTLD_NOW | RTLD_DEEPBIND))
        errx(1, "%s", dlerror());
    if (fork() == 0)
        _exit(0);
    MUST(wait(NULL));
    list("/proc/self/task");
    list("/proc/self/fd");
    return 0;
}
