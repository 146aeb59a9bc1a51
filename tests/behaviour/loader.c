/* Code that the dynamic loader could bind straight to libc. */
#include <dlfcn.h>

#include "tests/support/tools.h"

/* The loader takes $ORIGIN from the caller's address, so this also shows that the wrappers leave no frame. */
#define PLUG_IN "$ORIGIN/plug_in.so"

#if defined(__x86_64__)
#define FIRST_VERSION "GLIBC_2.2.5"
#else
#define FIRST_VERSION "GLIBC_2.17"
#endif

static void *found(void *address)
{
    if (!address)
        fail("%s", dlerror());
    return address;
}

static void *in_libc(const char *name)
{
    return found(dlsym(found(dlopen("libc.so.6", RTLD_NOW)), name));
}

enum look_up { BY_HANDLE, BY_VERSION, BY_VERSION_ANYWHERE, NEXT_AFTER_PLUG_IN, BY_LIBCS_DLSYM };

static void *look_up(long how, const char *name)
{
    void *libc = found(dlopen("libc.so.6", RTLD_NOW)), *address;
    switch (how) {
    case BY_HANDLE:
        return in_libc(name);
    case BY_VERSION:
    case BY_VERSION_ANYWHERE:
        return found(dlvsym(how == BY_VERSION ? libc : RTLD_DEFAULT, name, FIRST_VERSION));
    case NEXT_AFTER_PLUG_IN:
        ((void (*)(const char *, void **))dlsym(found(dlopen(PLUG_IN, RTLD_NOW)), "plug_in_find_next"))(name, &address);
        return found(address);
    default:
        return found(((__typeof__(dlsym) *)found(dlsym(found(dlopen("libdl.so.2", RTLD_NOW)), "dlsym")))(libc, name));
    }
}

BODY(transfer_by_looked_up_calls)
{
    LOAD_BOTH_WAYS(fd);
    RECEIVES(((__typeof__(read) *)look_up(variant, "read"))(fd, inbox, 1), 1);
    SENDS(((__typeof__(write) *)look_up(variant, "write"))(fd, outgoing(1), 1), 1);
    EXPECT_TRUE(!dlerror());
    TAKE(fd, LOAD - 1);
    FAR(take, LOAD + 1);
}
ROW(bound_by_handle, FAST, transfer_by_looked_up_calls, BY_HANDLE)
ROW(bound_by_version, FAST, transfer_by_looked_up_calls, BY_VERSION)
ROW(bound_by_version_anywhere, FAST, transfer_by_looked_up_calls, BY_VERSION_ANYWHERE)
ROW(bound_as_next_after_a_plug_in, FAST, transfer_by_looked_up_calls, NEXT_AFTER_PLUG_IN)
ROW(bound_by_libcs_own_dlsym, FAST, transfer_by_looked_up_calls, BY_LIBCS_DLSYM)

/* Under another interposer the library cannot bind these, and must return. */
ROW(calls_of_libcs_handle_are_exact, OPEN, transfer_by_looked_up_calls, BY_HANDLE)

CASE(close_by_libcs_handle_frees_the_number, ENDS)
{
    GIVE(fd, LOAD);
    OK(((__typeof__(close) *)in_libc("close"))(fd));
    EXPECT_ERROR(write(fd, "x", 1), EBADF);
    EXPECT(FAR(take_to_end, 0), LOAD);
}

CASE(other_look_ups_are_left_alone, FAST)
{
    void *plug_in = found(dlopen(PLUG_IN, RTLD_NOW));
    EXPECT(((__typeof__(daemon) *)found(dlsym(plug_in, "daemon")))(2, 3), 5);
    EXPECT_TRUE(in_libc("getpid") == (void *)getpid);
    EXPECT_TRUE(dlsym(RTLD_NEXT, "recv") == (void *)recv);
    EXPECT_TRUE(!dlvsym(plug_in, "recv", "NO_SUCH_VERSION"));
    EXPECT_TRUE(strstr(dlerror(), "NO_SUCH_VERSION") && !dlerror());
    EXPECT_TRUE(!dlsym(plug_in, "no_such_name"));
    in_libc("recv");
    EXPECT_TRUE(!dlerror());
}

static __typeof__(read) *load_past_the_wrappers(long in_new_namespace)
{
    void *plug_in =
        in_new_namespace ? dlmopen(LM_ID_NEWLM, PLUG_IN, RTLD_NOW) : dlopen(PLUG_IN, RTLD_NOW | RTLD_DEEPBIND);
    return found(dlsym(found(plug_in), "plug_in_read"));
}

static void read_by_plug_in(int fd, long in_new_namespace)
{
    __typeof__(read) *plug_in_read = load_past_the_wrappers(in_new_namespace);
    set_timeout(fd, SO_RCVTIMEO, patience_ms());
    for (int i = 0; i < LOAD; i++)
        RECEIVES(plug_in_read(fd, inbox, 1), 1);
}

BODY(bypass_after_the_move)
{
    LOAD_BOTH_WAYS(fd);
    read_by_plug_in(fd, variant);
    FAR(take, LOAD);
}
ROW(deep_binding_after_the_move, OPEN, bypass_after_the_move, false)
ROW(new_namespace_after_the_move, OPEN, bypass_after_the_move, true)

CASE(deep_binding_in_a_forked_child, OPEN)
{
    ARRIVE(fd, LOAD);
    pid_t child = OK(fork());
    if (!child) {
        read_by_plug_in(fd, false);
        _exit(0);
    }
    expect_success(child);
}

BODY(bypass_before_the_first_socket)
{
    int descriptors = count_entries("/proc/self/fd");
    load_past_the_wrappers(variant);
    EXPECT(count_entries("/proc/self/fd"), descriptors);
    prove_stays_on_tcp(open_connection((struct opening){.cold = true}));
    EXPECT(count_entries("/proc/self/task"), 1);
}
ROW(deep_binding_before_the_first_socket, UNCONNECTED | OPEN, bypass_before_the_first_socket, false)
ROW(new_namespace_before_the_first_socket, UNCONNECTED | OPEN, bypass_before_the_first_socket, true)

static void make_a_busy_connection(void)
{
    int fd = open_connection((struct opening){.cold = true});
    for (int i = 0; i < 100; i++) {
        GIVE(fd, 1);
        FAR(take, 1);
        close(socket(AF_INET, SOCK_STREAM, 0));
        sleep_us(1000);
    }
}

/* Beyond one namespace, the first move has to load libraries too. */
CASE(constructor_makes_the_first_busy_connection, UNCONNECTED | FAST)
{
    char address[32];
    snprintf(address, sizeof address, "%p", (void *)make_a_busy_connection);
    OK(setenv("AT_LOAD", address, true));
    found(dlopen("$ORIGIN/calling_plug_in.so", RTLD_NOW));
    EXPECT(side->connection_count, 1);
    warm_up(current_end()->fd);
}

/* It shows most under a preloaded clock_gettime. */
CASE(timeouts_need_no_clock_of_the_programs, FAST)
{
    EXPECT(poll(&(struct pollfd){fd, POLLIN, 0}, 1, 20), 0);
    EXPECT(epoll_events(epoll_with(fd, EPOLLIN), fd, 20), 0);
    set_timeout(fd, SO_RCVTIMEO, 20);
    EXPECT_ERROR(read(fd, inbox, 1), EAGAIN);
    set_timeout(fd, SO_RCVTIMEO, 0);
}
