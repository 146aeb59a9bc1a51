/* usage: random_rules SDP FOLDER ROUNDS
 * Writes random rules as an old-style file, has `sdp convert` rewrite it, and writes them with peers as a new-style
 * file. Each file must decide as a plain bit-by-bit search of the rules does. */
#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "conf/matcher.h"

enum { MOST_RULES = 200, QUESTIONS = 400 };

struct net {
    int family; /* AF_UNSPEC is any */
    unsigned char bytes[16];
    unsigned prefix;
};

static struct model {
    unsigned use, role, program, first, last;
    struct net address, peer;
    unsigned also; /* a second port, or 0 */
} models[MOST_RULES];
static unsigned model_count, matches, misses;

static const char *const programs[] = {"java", "server", "a\"b\\c"};
static const struct {
    const char *glob;
    unsigned matched; /* a bit for each of the programs */
} globs[] = {{"*", 7}, {"*av*", 1}, {"server", 2}, {"[js]*", 3}, {"a\"b\\\\c", 4}, {"JAVA", 0}};

static unsigned below(unsigned limit)
{
    return (unsigned)random() % limit;
}

/* Few values, so that rules and questions meet. */
static struct net random_host(void)
{
    static const unsigned char values[] = {0, 0, 0, 0, 0, 1, 0x90};
    struct net net = {below(2) ? AF_INET : AF_INET6, .bytes = {10}};

    net.prefix = net.family == AF_INET ? 32 : 128;
    for (unsigned i = 1; i < net.prefix / 8; i++)
        net.bytes[i] = values[below(COUNT_OF(values))];
    return net;
}

static struct net random_net(unsigned one_in_any)
{
    struct net net = random_host();

    net.prefix = 1 + below(net.prefix);
    /* ::/1 to ::/4 would hold IPv4 as well. */
    if (net.prefix < 8)
        net.prefix = 8;
    return below(one_in_any) ? net : (struct net){AF_UNSPEC};
}

static unsigned random_port(void)
{
    static const unsigned near[] = {0, 250, 4090, 32760, 65520};

    return near[below(COUNT_OF(near))] + below(16);
}

static void invent_rules(void)
{
    model_count = 1 + below(below(2) ? 8 : MOST_RULES);
    for (unsigned i = 0; i < model_count; i++) {
        unsigned one = random_port(), other = below(2) ? one : random_port();
        models[i] = (struct model){below(3),
                                   below(2),
                                   below(COUNT_OF(globs)),
                                   one < other ? one : other,
                                   one < other ? other : one,
                                   random_net(8),
                                   random_net(2),
                                   below(2) ? random_port() : 0};
    }
}

static void print_net(FILE *file, const struct net *net)
{
    char text[INET6_ADDRSTRLEN];

    if (net->family == AF_UNSPEC)
        fputs(below(2) ? "*" : "0.0.0.0", file);
    else if (net->family == AF_INET && below(2))
        fprintf(file, "%s/%s", inet_ntop(AF_INET, net->bytes, text, sizeof text),
                inet_ntoa((struct in_addr){htonl(UINT32_MAX << (32 - net->prefix))}));
    else
        fprintf(file, "%s/%u", inet_ntop(net->family, net->bytes, text, sizeof text), net->prefix);
}

static void write_old(FILE *file)
{
    static const char *const roles[2][3] = {{"client", "connect", "CONNECT"}, {"server", "listen", "Server"}};
    static const char *const blanks[] = {"", "", " ", "\t"}, *const ends[] = {"\n", "\r\n", " # use tcp\n", "\n\n"};

    for (const struct model *model = models; model < models + model_count; model++) {
        fprintf(file, "use %s\t%s %s  ", use_names[model->use], roles[model->role][below(3)],
                globs[model->program].glob);
        print_net(file, &model->address);
        fprintf(file, "%s:%s%u", blanks[below(4)], blanks[below(4)], model->first);
        if (model->first != model->last)
            fprintf(file, "%s-%s%u", blanks[below(4)], blanks[below(4)], model->last);
        if (model->also)
            fprintf(file, ",%s%u", blanks[below(4)], model->also);
        fputs(ends[below(4)], file);
    }
}

static void write_new(FILE *file)
{
    fputs("rules = (\n", file);
    for (const struct model *model = models; model < models + model_count; model++) {
        fprintf(file, "{ use = \"%s\"; role = \"%s\"; ports = [\"%u-%u\", %u]; program = [\"none\", \"",
                use_names[model->use], role_names[model->role], model->first, model->last, model->also ?: model->first);
        for (const char *at = globs[model->program].glob; *at; at++)
            fprintf(file, "\\x%02x", *at);
        fputs("\"]; address = \"", file);
        print_net(file, &model->address);
        fputs("\"; peer = \"", file);
        print_net(file, &model->peer);
        fputs("\"; },\n", file);
    }
    fputs(");", file);
}

static void save(const char *path, void (*write_rules)(FILE *))
{
    FILE *file = fopen(path, "w");

    if (!file)
        abort();
    write_rules(file);
    fclose(file);
}

static void convert(const char *sdp)
{
    int status;

    if (fork() == 0) {
        if (freopen("converted.conf", "w", stdout) && freopen("warnings", "w", stderr))
            execl(sdp, sdp, "convert", "old.conf", NULL);
        _exit(1);
    }
    if (wait(&status) < 0 || status != 0)
        abort();
}

static bool holds(const struct net *net, const struct net *host)
{
    for (unsigned bit = 0; bit < net->prefix; bit++)
        if (net->family != host->family || (net->bytes[bit / 8] ^ host->bytes[bit / 8]) & (0x80 >> bit % 8))
            return false;
    return true;
}

/* IPv4 comes plain or v4-mapped. */
static struct sockaddr *to_socket_address(const struct net *host, unsigned port, struct sockaddr_in6 *v6)
{
    *v6 = (struct sockaddr_in6){AF_INET6, htons((uint16_t)port), .sin6_addr.s6_addr = {[10] = 0xff, 0xff}};
    if (host->family == AF_INET6) {
        memcpy(&v6->sin6_addr, host->bytes, 16);
    } else if (below(2)) {
        memcpy(&v6->sin6_addr.s6_addr[12], host->bytes, 4);
    } else {
        v6->sin6_family = AF_INET;
        memcpy((char *)v6 + offsetof(struct sockaddr_in, sin_addr), host->bytes, 4);
    }
    return (struct sockaddr *)v6;
}

static bool ask(const struct matcher *matcher, unsigned program, bool with_peers)
{
    struct net server = random_host(), peer = random_host();
    unsigned role = below(2), port = random_port();
    bool peer_known = below(8);
    struct sockaddr_in6 server_address, peer_address;
    struct question question = {role, to_socket_address(&server, port, &server_address),
                                peer_known ? to_socket_address(&peer, 1, &peer_address) : NULL};
    struct flow flow;

    flow_from(&question, &flow);
    const struct rule *found = matcher_find(matcher, &flow);
    for (unsigned i = 0; i < model_count; i++) {
        const struct model *model = &models[i];
        if (model->role == role && (globs[model->program].matched >> program & 1) &&
            ((model->first <= port && port <= model->last) || (model->also && port == model->also)) &&
            holds(&model->address, &server) &&
            (!with_peers || model->peer.family == AF_UNSPEC || (peer_known && holds(&model->peer, &peer)))) {
            matches++;
            return found == &matcher->ruleset->rules[i] && matcher_decide(matcher, found).use == model->use;
        }
    }
    misses++;
    return !found && matcher_decide(matcher, found).use == USE_TCP;
}

static bool decides_as_model(const char *path, bool with_peers)
{
    struct report report = {0};
    struct ruleset ruleset;
    struct matcher matcher;
    unsigned program = below(COUNT_OF(programs));

    ruleset_init(&ruleset, &report);
    ruleset_read_file(&ruleset, path, false, &report);
    matcher_init(&matcher, &ruleset, &(struct identity){programs[program], "", "host"});
    bool agrees = !report.errors && ruleset.settings.trust == TRUST_KEY;
    for (unsigned i = 0; agrees && i < QUESTIONS; i++)
        agrees = ask(&matcher, program, with_peers);
    if (!agrees)
        printf("%s disagrees %s\n", path, report.first_error);
    matcher_free(&matcher);
    ruleset_free(&ruleset);
    return agrees;
}

int main(int argc, char **argv)
{
    if (argc != 4 || chdir(argv[2]) != 0)
        return 2;
    for (unsigned seed = 1; seed <= strtoul(argv[3], NULL, 10); seed++) {
        srandom(seed);
        invent_rules();
        save("old.conf", write_old);
        save("new.conf", write_new);
        convert(argv[1]);
        if (!decides_as_model("old.conf", false) || !decides_as_model("converted.conf", false) ||
            !decides_as_model("new.conf", true)) {
            printf("seed %u\n", seed);
            return 1;
        }
    }
    printf("%u questions matched a rule, %u matched none\n", matches, misses);
    return matches < misses / 20 || misses < matches / 20;
}
