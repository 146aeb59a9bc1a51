/* The memfd behind a channel. */
#ifndef SDP_SHM_MEMORY_H
#define SDP_SHM_MEMORY_H

#include <stddef.h>

/* A sealed memfd, or a negative errno. */
long shm_memory_create(size_t ring_size);

/* NULL unless touching it can never fault, whatever its maker does. Children do not inherit the mapping. */
void *shm_memory_map(int fd, size_t ring_size);

#endif
