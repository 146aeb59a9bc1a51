/* Uses TCP before any constructor has run, under an allocator that, like jemalloc, reads a file while it holds
 * its own lock to start up. */
#include <fcntl.h>
#include <netinet/in.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);

static int client, server;

static void require(bool condition, const char *complaint)
{
    if (condition)
        return;
    fputs(complaint, stderr);
    _exit(1);
}

static void start_allocator(void)
{
    static atomic_bool starting, started;
    if (started)
        return;
    require(!atomic_exchange(&starting, true), "the allocator was entered again: it would have deadlocked\n");
    char byte;
    int fd = open("/dev/zero", O_RDONLY);
    require(read(fd, &byte, 1) == 1 && close(fd) == 0, "the allocator cannot read a file\n");
    started = true;
}

EXPORTED void *malloc(size_t size)
{
    start_allocator();
    return __libc_malloc(size);
}

EXPORTED void *calloc(size_t count, size_t size)
{
    start_allocator();
    return __libc_calloc(count, size);
}

static void cross(int from, int to)
{
    char byte = 0;
    require(write(from, "x", 1) == 1 && read(to, &byte, 1) == 1 && byte == 'x', "a byte was lost\n");
}

/* With an argument the allocator makes the first wrapped call; without, socket() is the first. */
static void connect_early(int argc, char **argv, char **environment)
{
    (void)argv, (void)environment;
    if (argc > 1)
        start_allocator();
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *name = (struct sockaddr *)&address;
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    client = socket(AF_INET, SOCK_STREAM, 0);
    require(bind(listener, name, size) == 0 && listen(listener, 1) == 0 && getsockname(listener, name, &size) == 0 &&
                connect(client, name, size) == 0,
            "cannot connect\n");
    server = accept(listener, NULL, NULL);
    cross(client, server);
}
__attribute__((section(".preinit_array"), used)) static void (*const early)(int, char **, char **) = connect_early;

int main(void)
{
    for (int i = 0; i < 200; i++) {
        cross(client, server);
        cross(server, client);
    }
    puts("done");
    return 0;
}
