/* sendfile from a file that is slow to read, and from one that is not. */
#include <linux/fuse.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "tests/support/tools.h"

/* The calls that mount a file system without giving it a place. */
enum { FSOPEN = 430, FSCONFIG = 431, FSMOUNT = 432, SET_STRING = 1, CREATE = 6 };

static int device, file, control[2];

static void reply(const struct fuse_in_header *request, int error, const void *body, size_t size)
{
    struct fuse_out_header header = {(uint32_t)(sizeof header + size), -error, request->unique};
    OK(writev(device, (struct iovec[]){{&header, sizeof header}, {(void *)body, size}}, 2));
}

/* A FUSE server whose root is a file of the next LOAD outgoing bytes. It reports a read, and answers when told to. If
 * that takes too long it ends, which fails the read. */
static _Noreturn void serve_file(void)
{
    static _Alignas(struct fuse_in_header) char buffer[2 * FUSE_MIN_READ_BUFFER];
    const struct fuse_in_header *request = (const void *)buffer;
    struct fuse_init_out init = {.major = FUSE_KERNEL_VERSION, .minor = FUSE_KERNEL_MINOR_VERSION};
    struct fuse_attr_out status = {.attr = {.size = LOAD, .mode = S_IFREG | 0400, .nlink = 1}};
    while (read(device, buffer, sizeof buffer) > 0) {
        if (request->opcode == FUSE_INIT) {
            reply(request, 0, &init, sizeof init);
        } else if (request->opcode == FUSE_GETATTR) {
            reply(request, 0, &status, sizeof status);
        } else if (request->opcode != FUSE_READ) {
            reply(request, ENOSYS, NULL, 0);
        } else {
            EXPECT(write(control[1], "x", 1), 1);
            EXPECT(poll(&(struct pollfd){control[1], POLLIN, 0}, 1, patience_ms() / 2), 1);
            reply(request, 0, outgoing(LOAD), LOAD);
        }
    }
    _exit(0);
}

static int open_served_file(void)
{
    char text[32];
    int context = OK(syscall(FSOPEN, "fuse", 0));
    snprintf(text, sizeof text, "%d", device);
    const char *options[][2] = {{"fd", text}, {"rootmode", "100000"}, {"user_id", "0"}, {"group_id", "0"}};
    for (size_t i = 0; i < COUNT_OF(options); i++)
        OK(syscall(FSCONFIG, context, SET_STRING, options[i][0], options[i][1], 0));
    OK(syscall(FSCONFIG, context, CREATE, NULL, NULL, 0));
    int mount = OK(syscall(FSMOUNT, context, 0, 0));
    OK(close(context));
    if (!OK(fork())) {
        OK(close(mount)); /* so that the file system, and with it the server, ends with the case */
        serve_file();
    }
    OK(close(device));
    snprintf(text, sizeof text, "/proc/self/fd/%d", mount);
    OK(close(open(text, O_RDONLY))); /* after which the kernel no longer asks at each close */
    return OK(open(text, O_RDONLY));
}

static long send_the_file(int fd)
{
    return sendfile(fd, file, NULL, LOAD);
}

CASE(slow_read_holds_up_no_other_thread, NEEDS_FUSE | UNCONNECTED | ONE_ROLE | FAST)
{
    struct task sender;
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, control));
    device = OK(open("/dev/fuse", O_RDWR));
    file = open_served_file();
    OK(fstat(file, &(struct stat){0}));        /* the kernel's sendfile does not ask for the size */
    fd = open_connection((struct opening){0}); /* after the fork, which would close the quick route */
    start_task(&sender, send_the_file, fd);
    EXPECT(read(control[0], inbox, 1), 1);
    ARRIVE(fd, LOAD);
    TAKE(fd, LOAD);
    pid_t child = OK(fork());
    if (!child)
        _exit(0);
    expect_success(child);
    open_connection((struct opening){0});
    use_connection(0);
    EXPECT(write(control[0], "x", 1), 1);
    EXPECT(finish_task(&sender), LOAD);
    count_sent(LOAD);
    FAR(take, LOAD);
}

static long count_reads(void)
{
    char text[512] = "";
    int counters = OK(open("/proc/thread-self/io", O_RDONLY));
    OK(read(counters, text, sizeof text - 1));
    OK(close(counters));
    const char *line = strstr(text, "syscr:");
    EXPECT_TRUE(line);
    return strtol(line + strlen("syscr:"), NULL, 10);
}

/* A buffer would take eight reads. A file system that does not know RWF_NOWAIT needs them. */
BODY(send_from_memory)
{
    enum { SIZE = 128 * KIB };
    file = variant ? outgoing_file(SIZE) : fileno(tmpfile());
    EXPECT(pwrite(file, outgoing(SIZE), SIZE, 0), SIZE);
    bool is_direct = variant || preadv2(file, &(struct iovec){inbox, 1}, 1, 0, RWF_NOWAIT) == 1;
    long before = count_reads();
    SENDS(sendfile(fd, file, NULL, SIZE), SIZE);
    EXPECT_RANGE(count_reads() - before, 1, is_direct && job.path == PATH_SHM ? 6 : SIZE);
    FAR(take, SIZE);
}
ROW(cached_file_goes_straight_into_the_ring, ONE_HOST | ONE_ROLE | STALLS, send_from_memory, false)
ROW(so_does_a_file_of_tmpfs, ONE_HOST | ONE_ROLE | STALLS, send_from_memory, true)
