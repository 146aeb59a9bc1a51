/* The memfd behind a channel or a board. */
#ifndef SDP_SHM_MEMORY_H
#define SDP_SHM_MEMORY_H

#include <stdbool.h>
#include <stddef.h>

bool shm_memory_has_room(size_t size);

/* A sealed memfd, or a negative errno. */
long shm_memory_create(size_t size);

/* NULL unless touching it can never fault, whatever its maker does. Children do not inherit the mapping. */
void *shm_memory_map(int fd, size_t size);
void shm_memory_keep_in_children(void *memory, size_t size);
void shm_memory_unmap(void *memory, size_t size, bool was_kept_in_children);
void shm_memory_forked(void);

#endif
