/* The command line: selects cases, runs their near sides, and serves their far sides. */
#include <arpa/inet.h>
#include <err.h>
#include <fnmatch.h>
#include <getopt.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/case.h"
#include "tests/support/connection.h"
#include "tests/support/raw.h"
#include "tests/support/side.h"

static const char usage[] =
    "usage: PROGRAM run [OPTION]... [GLOB]...   run the cases that match, or all\n"
    "       PROGRAM --list [OPTION]... [GLOB]...\n"
    "       PROGRAM serve [ADDRESS]             print a free port, and serve far sides there for one run\n"
    "  --peer ADDRESS --port PORT  where `serve` is; without them both sides run here\n"
    "  --path tcp|shm|verbs        the path to prove (tcp)\n"
    "  --role client|server        only this role for the near side\n"
    "  --with NEED                 also the cases that need root, tls, io_uring, deny_io_uring, pidfd_spawn or fuse\n"
    "  --except GLOB               not these cases\n"
    "  --slice N                   only every Nth run, beginning at the seed\n"
    "  --seed N --repeat N         run each case with N seeds (1, 1)\n"
    "  --rounds N                  the length of the cases that have one (100)\n"
    "  --patience SECONDS          the deadline of each wait (10)\n"
    "  --quiet                     print only failures and the sum\n";

enum { MAX_EXCEPTIONS = 32, ANY_ROLE = -1 };

static struct {
    bool list, quiet;
    const char *peer;
    int port;
    int role;
    int unavailable;
    long slice, repeat;
    const char *exceptions[MAX_EXCEPTIONS];
    int exception_count;
} options = {.role = ANY_ROLE,
             .unavailable = NEEDS_ROOT | NEEDS_TLS | NEEDS_IO_URING | NEEDS_DENIAL | NEEDS_PIDFD_SPAWN | NEEDS_FUSE,
             .slice = 1,
             .repeat = 1};

static char **globs;
static int glob_count;
static struct test_case *cases;
static const struct test_case *running;
static union address server;

void register_case(struct test_case *test)
{
    static struct test_case **tail = &cases;
    *tail = test;
    tail = &test->next;
}

static int must(long result, const char *action)
{
    if (result < 0)
        errx(2, "%s: %s", action, strerror((int)-result));
    return (int)result;
}

static union address parse_address(const char *text, int port)
{
    union address address = {.v6 = {.sin6_family = AF_INET6, .sin6_port = htons((uint16_t)port)}};
    if (inet_pton(AF_INET, text, &address.v4.sin_addr) == 1)
        address.any.sa_family = AF_INET;
    else if (inet_pton(AF_INET6, text, &address.v6.sin6_addr) != 1)
        errx(2, "not an address: %s", text);
    return address;
}

static int control_socket(void)
{
    int fd = must(RAW(SYS_socket, server.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC), "socket");
    RAW(SYS_setsockopt, fd, IPPROTO_TCP, TCP_NODELAY, (long)&(int){1}, sizeof(int));
    return fd;
}

static int listen_for_runs(const char *address)
{
    server = parse_address(address, 0);
    socklen_t size = address_size(&server);
    int listener = control_socket();
    must(RAW(SYS_bind, listener, (long)&server, size), "bind");
    must(RAW(SYS_listen, listener, 8), "listen");
    RAW(SYS_getsockname, listener, (long)&server, (long)&size);
    return listener;
}

static int dial_server(void)
{
    int fd = control_socket();
    /* A case's connection may get the same port, and scm must be able to listen there. */
    RAW(SYS_setsockopt, fd, SOL_SOCKET, SO_REUSEADDR, (long)&(int){1}, sizeof(int));
    must(RAW(SYS_connect, fd, (long)&server, address_size(&server)), "connect to the far side");
    return fd;
}

/* The session carries jobs one way and verdicts the other. Each job has a new control connection, and an
 * alarm connection that a side closes to make the other give up. */
static _Noreturn void serve(int listener)
{
    int session = must(RAW(SYS_accept4, listener, 0, 0, SOCK_CLOEXEC), "accept");
    while (raw_receive_all(session, &job, sizeof job)) {
        int control = must(RAW(SYS_accept4, listener, 0, 0, SOCK_CLOEXEC), "accept");
        int alarm = must(RAW(SYS_accept4, listener, 0, 0, SOCK_CLOEXEC), "accept");
        char verdict[VERDICT_SIZE];
        run_side(false, serve_steps, control, alarm, verdict);
        if (verdict[0])
            RAW(SYS_shutdown, alarm, SHUT_WR);
        raw_send_all(session, verdict, sizeof verdict);
        raw_receive_all(alarm, verdict, 1);
        RAW(SYS_close, control);
        RAW(SYS_close, alarm);
    }
    exit(0);
}

/* The server is no child of the runner, which waits for all of its children after each case. */
static void start_own_server(void)
{
    pid_t parent = getpid();
    int listener = listen_for_runs("127.0.0.1");
    pid_t runner = fork();
    if (runner < 0)
        err(2, "fork");
    if (runner == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        RAW(SYS_close, listener);
        if (getppid() != parent)
            exit(2);
        return;
    }
    pid_t far = fork();
    if (far == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        serve(listener);
    }
    RAW(SYS_close, listener);
    int status = 0;
    waitpid(runner, &status, 0);
    exit(WIFEXITED(status) ? WEXITSTATUS(status) : 2);
}

static void run_near_side(void)
{
    int flags = running->flags;
    running->run(flags & UNCONNECTED ? -1 : open_connection((struct opening){0}), running->variant);
    int fd = current_end()->fd;
    if (flags & STALLS && job.path == PATH_VERBS)
        warm_up(fd);
    else if (flags & (FAST | STALLS))
        prove_still_on_path(fd);
    if (flags & (OPEN | FAST | STALLS))
        prove_open(fd);
}

static bool run_job(int session, const char *name)
{
    char near[VERDICT_SIZE];
    char far[VERDICT_SIZE] = "";
    long start = now_us();
    raw_send_all(session, &job, sizeof job);
    int control = dial_server();
    int alarm = dial_server();
    run_side(true, run_near_side, control, alarm, near);
    RAW(SYS_shutdown, near[0] ? alarm : control, SHUT_WR);
    struct pollfd verdict = {session, POLLIN, 0};
    RAW(SYS_ppoll, (long)&verdict, 1, (long)&(struct timespec){.tv_sec = job.patience_s * 2L});
    RAW(SYS_shutdown, alarm, SHUT_WR);
    RAW(SYS_shutdown, control, SHUT_WR);
    if (!raw_receive_all(session, far, sizeof far))
        errx(2, "%s: the far side's server is gone", name);
    RAW(SYS_close, control);
    RAW(SYS_close, alarm);

    bool passed = !near[0] && !far[0];
    if (!passed || !options.quiet)
        printf("%s %s --role %s --seed %ld (%ld ms)\n", passed ? "ok  " : "FAIL", name,
               job.near_is_client ? "client" : "server", job.seed, (now_us() - start) / 1000);
    if (near[0])
        printf("       near: %s\n", near);
    if (far[0])
        printf("       far:  %.*s\n", VERDICT_SIZE, far);
    fflush(stdout);
    return passed;
}

static const char *full_name(const struct test_case *test)
{
    static char name[128];
    const char *file = basename(test->file);
    snprintf(name, sizeof name, "%.*s.%s", (int)strcspn(file, "."), file, test->name);
    return name;
}

static bool matches(const char *glob, const struct test_case *test)
{
    return fnmatch(glob, full_name(test), 0) == 0 || fnmatch(glob, test->name, 0) == 0;
}

static bool selected(const struct test_case *test)
{
    bool wanted = glob_count == 0;
    for (int i = 0; i < glob_count; i++)
        wanted |= matches(globs[i], test);
    for (int i = 0; i < options.exception_count; i++)
        wanted &= !matches(options.exceptions[i], test);
    return wanted && !(test->flags & options.unavailable);
}

static int run_cases(void)
{
    int session = dial_server();
    long first_seed = job.seed;
    long turn = first_seed;
    int runs = 0;
    int failures = 0;
    for (running = cases; running; running = running->next) {
        for (int role = 0; role < 2 && selected(running); role++) {
            if (running->flags & ONE_ROLE ? role != 0 : options.role == !role)
                continue;
            if (turn++ % options.slice != 0)
                continue;
            job.near_is_client = role == 0;
            for (job.seed = first_seed; job.seed < first_seed + options.repeat; job.seed++, runs++)
                failures += !run_job(session, full_name(running));
        }
    }
    printf("%d runs, %d failed\n", runs, failures);
    return failures > 0 || runs == 0;
}

static int choice(const char *const *names)
{
    for (int i = 0; names[i]; i++)
        if (strcmp(names[i], optarg) == 0)
            return i;
    errx(2, "unknown value: %s\n%s", optarg, usage);
}
#define CHOICE(...) choice((const char *const[]){__VA_ARGS__, NULL})

static int positive_number(void)
{
    char *end;
    long value = strtol(optarg, &end, 10);
    if (*end || value < 1 || value > INT32_MAX)
        errx(2, "not a positive number: %s", optarg);
    return (int)value;
}

static void parse_options(int argc, char **argv)
{
    static const struct option known[] = {{"list", 0, 0, 'l'},     {"quiet", 0, 0, 'q'},
                                          {"peer", 1, 0, 'a'},     {"port", 1, 0, 'p'},
                                          {"path", 1, 0, 'P'},     {"role", 1, 0, 'o'},
                                          {"with", 1, 0, 'w'},     {"except", 1, 0, 'x'},
                                          {"slice", 1, 0, 'S'},    {"seed", 1, 0, 's'},
                                          {"repeat", 1, 0, 'r'},   {"rounds", 1, 0, 'R'},
                                          {"patience", 1, 0, 't'}, {0}};
    job = (struct job){.seed = 1, .rounds = 100, .patience_s = 10};
    for (int option; (option = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        switch (option) {
        case 'l':
            options.list = true;
            break;
        case 'q':
            options.quiet = true;
            break;
        case 'a':
            options.peer = optarg;
            options.unavailable |= ONE_HOST;
            break;
        case 'p':
            options.port = positive_number();
            break;
        case 'P':
            job.path = (enum path)CHOICE("tcp", "shm", "verbs");
            break;
        case 'o':
            options.role = CHOICE("client", "server");
            break;
        case 'w':
            options.unavailable &=
                ~(NEEDS_ROOT << CHOICE("root", "tls", "io_uring", "deny_io_uring", "pidfd_spawn", "fuse"));
            break;
        case 'x':
            if (options.exception_count == MAX_EXCEPTIONS)
                errx(2, "too many --except");
            options.exceptions[options.exception_count++] = optarg;
            break;
        case 'S':
            options.slice = positive_number();
            break;
        case 's':
            job.seed = positive_number();
            break;
        case 'r':
            options.repeat = positive_number();
            break;
        case 'R':
            job.rounds = positive_number();
            break;
        case 't':
            job.patience_s = positive_number();
            break;
        default:
            errx(2, "\n%s", usage);
        }
    }
}

int main(int argc, char **argv)
{
    parse_options(argc, argv);
    const char *command = options.list || optind == argc ? "" : argv[optind++];
    globs = &argv[optind];
    glob_count = argc - optind;
    if (strcmp(command, "serve") == 0) {
        int listener = listen_for_runs(optind < argc ? argv[optind] : "127.0.0.1");
        printf("%d\n", port_of(&server));
        fflush(stdout);
        serve(listener);
    }
    for (int i = 0; i < glob_count; i++) {
        const struct test_case *test = cases;
        while (test && !(matches(globs[i], test) && selected(test)))
            test = test->next;
        if (!test)
            errx(2, "no case that can run here matches %s", globs[i]);
    }
    if (options.list) {
        for (const struct test_case *test = cases; test; test = test->next)
            if (selected(test))
                puts(full_name(test));
        return 0;
    }
    if (strcmp(command, "run") != 0)
        errx(2, "\n%s", usage);
    if (options.peer)
        server = parse_address(options.peer, options.port);
    else
        start_own_server();
    return run_cases();
}
