/* The table of cases. A case gets the near end of a warmed-up connection, once as client and once as server. */
#ifndef SDP_TESTS_CASE_H
#define SDP_TESTS_CASE_H

enum case_flags {
    /* How the case ends. The proofs use the current connection. */
    ENDS = 0,        /* closed or broken */
    OPEN = 1 << 0,   /* usable, on any path */
    FAST = 1 << 1,   /* never left the fast path */
    STALLS = 1 << 2, /* as FAST; but verbs may return while the window is full, and must then move again */

    UNCONNECTED = 1 << 3,        /* opens its own connections; fd is -1 */
    ONE_ROLE = 1 << 4,           /* makes no use of the role, so it runs once */
    ONE_HOST = 1 << 5,           /* not run with --peer */
    NEEDS_ROOT = 1 << 6,         /* run only with --with root */
    NEEDS_TLS = 1 << 7,          /* run only with --with tls */
    NEEDS_IO_URING = 1 << 8,     /* run only with --with io_uring */
    NEEDS_DENIAL = 1 << 9,       /* run only with --with deny_io_uring */
    NEEDS_PIDFD_SPAWN = 1 << 10, /* run only with --with pidfd_spawn */
    NEEDS_FUSE = 1 << 11,        /* run only with --with fuse */
};

struct test_case {
    const char *file, *name;
    int flags;
    void (*run)(int fd, long variant);
    long variant;
    struct test_case *next;
};

void register_case(struct test_case *test);

/* A row of the table. Its full name is FILE.NAME. */
#define ROW(name, flags, function, variant)                                                   \
    __attribute__((constructor)) static void register_##name(void)                            \
    {                                                                                         \
        static struct test_case row = {__FILE__, #name, flags, function, (long)(variant), 0}; \
        register_case(&row);                                                                  \
    }

/* A body that several rows share. */
#define BODY(name) static void name(int fd __attribute__((unused)), long variant __attribute__((unused)))

/* A row with a body of its own. */
#define CASE(name, flags)            \
    BODY(case_##name);               \
    ROW(name, flags, case_##name, 0) \
    BODY(case_##name)

#endif
