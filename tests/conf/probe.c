/* Calls conf/ as the library does. Each argument is a step, and most steps print a line. */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/input/environment.h"
#include "common/keys/key.h"
#include "common/log/log.h"
#include "conf/rule.h"

static void require(bool holds, const char *what)
{
    if (!holds) {
        printf("violated: %s\n", what);
        exit(1);
    }
}

static void print_decision(struct decision decision)
{
    printf("%s line=%u move_after=%u trust=%s", use_names[decision.use], decision.line, decision.move_after,
           trust_names[decision.trust]);
    for (unsigned i = 0; i < decision.transports.count; i++)
        printf(" %s", transport_names[decision.transports.items[i]]);
    putchar('\n');
}

static struct decision decide(void)
{
    struct sockaddr_in server = {AF_INET, htons(6379), .sin_addr = {htonl(INADDR_LOOPBACK)}};

    return conf_decide(&(struct question){ROLE_CLIENT, (struct sockaddr *)&server, (struct sockaddr *)&server});
}

static void *decide_in_thread(void *decision)
{
    *(struct decision *)decision = decide();
    return NULL;
}

static void race(void)
{
    pthread_t threads[16];
    struct decision decisions[COUNT_OF(threads)];
    pthread_attr_t small_stack;

    pthread_attr_init(&small_stack);
    pthread_attr_setstacksize(&small_stack, 32 << 10);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        require(pthread_create(&threads[i], &small_stack, decide_in_thread, &decisions[i]) == 0, "threads start");
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        pthread_join(threads[i], NULL);
        print_decision(decisions[i]);
    }
}

static void print_keys(void)
{
    static const char *const statuses[] = {"loaded", "missing", "unsafe", "invalid"};
    struct keys keys;
    enum key_status status = keys_load(conf_settings()->key_file, &keys);

    printf("%s", statuses[status]);
    for (unsigned i = 0; i < keys.count; i++)
        printf(" %02x..%02x", keys.key[i][0], keys.key[i][KEY_SIZE - 1]);
    printf(" %s\n", status == KEY_LOADED ? keys.path : keys.remedy);
}

static void overwrite_title(char **argv)
{
    environment_capture(argv, environ);
    memset(argv[0], 'x', strlen(argv[0]));
    for (char **entry = environ; *entry; entry++)
        memset(*entry, 'x', strlen(*entry));
}

static void break_stderr(void)
{
    int ends[2];

    require(pipe(ends) == 0 && dup2(ends[1], STDERR_FILENO) >= 0, "stderr is a pipe");
    close(ends[0]);
    close(ends[1]);
}

/* Prints how many bytes of a log line reach the peer of a TCP socket on descriptor 2. */
static void log_under_inetd(void)
{
    struct sockaddr_in address = {AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
    char bytes[256];

    require(bind(listener, &address, size) == 0 && listen(listener, 1) == 0 &&
                getsockname(listener, &address, &size) == 0 && connect(client, &address, size) == 0,
            "loopback connects");
    int server = accept(listener, NULL, NULL);
    dup2(server, STDERR_FILENO);
    log_line(LOG_AT_ERROR, "not for the peer");
    shutdown(server, SHUT_WR);
    printf("%zd\n", read(client, bytes, sizeof bytes));
    close(server);
    close(client);
    close(listener);
}

static void take_step(const char *step, char **argv)
{
    if (strcmp(step, "decide") == 0) {
        print_decision(decide());
    } else if (strcmp(step, "family") == 0) {
        print_decision(conf_decide_for_sdp_family());
    } else if (strcmp(step, "race") == 0) {
        race();
    } else if (strcmp(step, "keys") == 0) {
        print_keys();
    } else if (strcmp(step, "tuning") == 0) {
        struct device_tuning tuning = settings_tuning(conf_settings(), 0x2c9, 4119);
        printf("mtu=%d inline_size=%d\n", (int)tuning.mtu, (int)tuning.inline_size);
    } else if (strcmp(step, "retitle") == 0) {
        overwrite_title(argv);
    } else if (strcmp(step, "load") == 0) {
        conf_settings();
    } else if (strcmp(step, "chdir") == 0) {
        require(chdir("/") == 0, "chdir works");
    } else if (strcmp(step, "break-stderr") == 0) {
        break_stderr();
    } else if (strcmp(step, "inetd") == 0) {
        log_under_inetd();
        errno = EXDEV;
    } else {
        require(step[0] >= '1' && step[0] <= '9' && step[1] == ':', "a step is known, or is LEVEL:MESSAGE");
        log_line((enum log_level)(step[0] - '0'), "%s", step + 2);
    }
}

static int count_descriptors(void)
{
    int count = 0;

    for (int fd = 0; fd < 256; fd++)
        count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

int main(int argc, char **argv)
{
    static char buffer[BUFSIZ]; /* without one, printf would look at stdout and change errno */

    setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
    for (int i = 1; i < argc; i++) {
        int descriptors = count_descriptors();
        errno = EXDEV;
        take_step(argv[i], argv);
        require(errno == EXDEV, "errno is kept");
        require(count_descriptors() == descriptors, "no descriptor stays open");
    }
    return 0;
}
