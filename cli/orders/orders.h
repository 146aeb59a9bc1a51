/* What `sdp off`, `sdp on` and `sdp reload` share. sdp_core/connection/orders.h is the other side. */
#ifndef SDP_CLI_ORDERS_H
#define SDP_CLI_ORDERS_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#define NEEDS_PTRACE "that needs the right to ptrace it: run this as root"

struct pids {
    pid_t *items;
    size_t count;
};

bool pids_have(const struct pids *pids, pid_t pid);
void pids_add(struct pids *pids, pid_t pid); /* unless it is there */

/* Complains, with the id before the text, and adds the process to `failed`. */
void give_up_on(pid_t pid, struct pids *failed, const char *format, ...) __attribute__((format(printf, 3, 4)));

/* Every process is root's. */
bool is_callers(pid_t pid);

struct targets {
    struct pids roots;
    bool is_all;
    const char *connection; /* of --connection, or NULL */
    int status;             /* the command's */
};

/* Exits if the arguments are bad. Complains of an id that is of no use, and leaves it out. --all stands for the
 * caller's processes that have the library, or for which `also` is true. */
struct targets targets_from_arguments(int argc, char **argv, bool takes_connection, bool (*also)(pid_t));

/* The roots and their descendants, each after its parent, and without this command. To be freed. */
struct pids with_descendants(const struct pids *roots);

/* Has the processes look at their orders, and waits until the returns that those call for are over. */
void await_obedience(const struct pids *pids, struct pids *failed);

/* Prints "4711 nginx and 2 descendants", or "7 processes", and then the one text or the other, for each root. */
void print_outcome(const struct targets *targets, const struct pids *failed, const char *singular, const char *plural);

#endif
