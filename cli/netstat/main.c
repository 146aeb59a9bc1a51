/* sdpnetstat: netstat's list of Internet sockets, in which those that have moved read "sdp". */
#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/message.h"
#include "cli/netstat/holders.h"
#include "cli/proc.h"
#include "cli/socket_row.h"
#include "cli/words.h"
#include "common/input/report.h"

#define USAGE                                                                                                     \
    "Usage: sdpnetstat [-Stu] [-a | -l] [-46cenpW]\n"                                                             \
    "  -S, --sdp         sockets that have moved, and listeners that have the library\n"                          \
    "  -t, --tcp         TCP sockets\n  -u, --udp         UDP sockets\n"                                          \
    "  -a, --all         listeners too\n  -l, --listening   listeners only\n"                                     \
    "  -4, -6            one address family\n  -c, --continuous  again every second\n"                            \
    "  -e, --extend      user and inode\n  -n, --numeric     no names\n  -p, --programs    process and program\n" \
    "  -W, --wide        do not shorten addresses\n"

enum { EXIT_USAGE = 2, ENDPOINT_WIDTH = 23, PROGRAM_WIDTH = 19 };

static const struct option options[] = {{"sdp", 0, NULL, 'S'},
                                        {"tcp", 0, NULL, 't'},
                                        {"udp", 0, NULL, 'u'},
                                        {"all", 0, NULL, 'a'},
                                        {"listening", 0, NULL, 'l'},
                                        {"continuous", 0, NULL, 'c'},
                                        {"extend", 0, NULL, 'e'},
                                        {"numeric", 0, NULL, 'n'},
                                        {"programs", 0, NULL, 'p'},
                                        {"wide", 0, NULL, 'W'},
                                        {"help", 0, NULL, 'h'},
                                        {"version", 0, NULL, 'V'},
                                        {0}};

static const char *const state_names[] = {"UNKNOWN",    "ESTABLISHED", "SYN_SENT",  "SYN_RECV",
                                          "FIN_WAIT1",  "FIN_WAIT2",   "TIME_WAIT", "CLOSE",
                                          "CLOSE_WAIT", "LAST_ACK",    "LISTEN",    "CLOSING"};

static bool given[128]; /* by letter */

static void print_endpoint(const union address *address, bool is_udp)
{
    char host[NI_MAXHOST] = "?", service[NI_MAXSERV] = "?";
    union address unmapped;
    int flags = (given['n'] ? NI_NUMERICHOST | NI_NUMERICSERV : 0) | (is_udp ? NI_DGRAM : 0);

    address_from(&unmapped, &address->any, sizeof *address);
    getnameinfo(&unmapped.any, address_size(&unmapped), host, sizeof host, service, sizeof service, flags);
    const char *port = address_port(address) ? service : "*";
    int room = given['W'] ? NI_MAXHOST : ENDPOINT_WIDTH - 1 - (int)strlen(port);
    int width = printf("%.*s:%s", room, NAME_WORD(host), port);
    printf("%*s ", width < ENDPOINT_WIDTH ? ENDPOINT_WIDTH - width : 0, "");
}

static void print_row(const char *protocol, const struct socket_row *row, const struct holder *holder)
{
    const char *state = state_names[row->state < COUNT_OF(state_names) ? row->state : 0];

    printf("%-5s %6u %6u ", protocol, row->unread + holder->unread, row->unacknowledged + holder->unacknowledged);
    print_endpoint(&row->local, row->is_udp);
    print_endpoint(&row->peer, row->is_udp);
    printf("%-11s", row->is_udp && row->state == TCP_CLOSE ? "" : state);
    if (given['e']) {
        const struct passwd *user = given['n'] ? NULL : getpwuid(row->user);
        if (user)
            printf(" %-10s", name_word(user->pw_name, SIZE_MAX).text);
        else
            printf(" %-10u", row->user);
        printf(" %-10" PRIu64, row->inode);
    }
    if (given['p']) {
        char name[32], program[320] = "-";
        proc_name(holder->pid, name, sizeof name);
        if (holder->pid)
            snprintf(program, sizeof program, "%d/%s", holder->pid, NAME_WORD(name));
        printf(" %-20.*s", given['W'] ? (int)sizeof program : PROGRAM_WIDTH, program);
    }
    putchar('\n');
}

/* A listener that has the library serves both kinds of client, and so is listed twice, as under the old `both`. */
static void print_file(const char *protocol)
{
    struct socket_row row = {.is_udp = *protocol == 'u'};
    char path[32], line[512];

    snprintf(path, sizeof path, "/proc/net/%s", protocol);
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    while (fgets(line, sizeof line, file)) {
        if (!socket_row_parse(line, &row))
            continue;
        bool listens = row.state == (row.is_udp ? TCP_CLOSE : TCP_LISTEN);
        if (!given['a'] && listens != given['l'])
            continue;
        struct holder holder = holder_of(row.inode);
        if (row.is_udp || (given['t'] && !holder.has_moved))
            print_row(protocol, &row, &holder);
        if (!row.is_udp && given['S'] && (listens ? holder.may_move : holder.has_moved))
            print_row("sdp", &row, &holder);
    }
    fclose(file);
}

static void print_sockets(void)
{
    const char *which = given['l'] ? "only servers" : "w/o servers";
    static const char *const protocols[] = {"tcp", "tcp6", "udp", "udp6"};

    holders_gather(given['p']);
    printf("Active Internet connections (%s)\n", given['a'] ? "servers and established" : which);
    printf("Proto Recv-Q Send-Q Local Address           Foreign Address         State      %s%s\n",
           given['e'] ? " User       Inode     " : "", given['p'] ? " PID/Program name    " : "");
    for (size_t i = 0; i < COUNT_OF(protocols); i++)
        if (given[protocols[i][3] ? '6' : '4'] && (*protocols[i] == 't' || given['u']))
            print_file(protocols[i]);
}

int main(int argc, char **argv)
{
    message_prefix = "sdpnetstat";
    for (int option; (option = getopt_long(argc, argv, "Stual46cenpWhV", options, NULL)) != -1;)
        given[option] = true;
    if (given['?'] || optind < argc) {
        fputs(USAGE "For routes, interfaces, statistics and other sockets, use netstat or ss.\n", stderr);
        return EXIT_USAGE;
    }
    if (!given['S'] && !given['t'] && !given['u'])
        given['S'] = given['t'] = given['u'] = true;
    if (!given['4'] && !given['6'])
        given['4'] = given['6'] = true;
    if (given['h'] || given['V'])
        fputs(given['h'] ? USAGE : "sdpnetstat " SDP_VERSION "\n", stdout);
    else
        for (print_sockets(); given['c'] && !fflush(stdout); print_sockets())
            sleep(1);
    return fflush(stdout) || ferror(stdout) ? complain("cannot write the output: %s", strerror(errno)) : EXIT_SUCCESS;
}
