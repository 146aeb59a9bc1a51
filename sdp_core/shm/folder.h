/* The rendezvous between network namespaces: Unix sockets in shm_folder. Each name has a random part, since unrelated
 * namespaces can have equal addresses, and so that a killed process's file is in nobody's way. Whoever can write the
 * folder may replace any file at any time. Under the control lock. */
#ifndef SDP_SHM_FOLDER_H
#define SDP_SHM_FOLDER_H

#include <stdint.h>

#include "conf/conf.h"

struct file_id {
    uint64_t device, inode;
};

struct folder_entry {
    uint64_t key;   /* the hash of the connection's addresses */
    enum role role; /* of the listener, in that connection */
    uint64_t nonce;
    struct file_id file; /* the listener is bound to this very file */
};

/* Each takes the entry's key and role, and fills in the rest. A Unix socket, or a negative errno: -ECONNREFUSED if
 * nobody listens. */
long folder_dial(struct folder_entry *entry);
long folder_listen(struct folder_entry *entry, int backlog);

void folder_remove(const struct folder_entry *entry);

#endif
