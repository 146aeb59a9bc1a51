/* The kernel refuses a poll of more entries than RLIMIT_NOFILE, even if they are unused or repeated. An array with our
 * own entries added may be that long, so this makes one with a single entry for each descriptor. */
#ifndef SDP_POLL_POLL_MERGE_H
#define SDP_POLL_POLL_MERGE_H

#include <poll.h>
#include <stddef.h>

struct poll_merge {
    size_t count;
    struct pollfd *merged;
    unsigned *places; /* of each original entry in `merged` */
    unsigned *slots;  /* a hash table by descriptor: a place plus one, or 0 */
};

/* For up to `capacity` original entries. NULL when memory is out; scratch_give frees it. */
struct poll_merge *poll_merge_create(size_t capacity);

void poll_merge_gather(struct poll_merge *merge, const struct pollfd *fds, size_t count);

/* Gives each original entry its share of the kernel's answers. */
void poll_merge_scatter(const struct poll_merge *merge, struct pollfd *fds, size_t count);

#endif
