/* The library's data in another process. The kernel allows this to whoever may ptrace it, and stops nothing for it. */
#ifndef SDP_CLI_INSPECT_MEMORY_H
#define SDP_CLI_INSPECT_MEMORY_H

#include "cli/inspect.h"
#include "sdp_core/process/memory_index.h"

struct memory {
    int fd;
    struct memory_index index; /* its pointers are the other process's */
};

/* Copies the structure that begins with that string. */
bool memory_find(pid_t pid, const char *mark, void *copy, size_t size);

/* `access` is O_RDONLY or O_RDWR. After STATE_ON the caller closes `fd`; else STATE_FORBIDDEN or STATE_OTHER_VERSION.
 */
enum process_state memory_open(struct memory *memory, pid_t pid, int access);

bool memory_read(const struct memory *memory, const volatile void *address, void *bytes, size_t size);
bool memory_write(const struct memory *memory, void *address, const void *bytes, size_t size);

/* True if the library surely has no connection for that number, and it is none of its own. */
bool memory_lacks_descriptor(const struct memory *memory, unsigned fd);

/* What a process without a service thread would answer. Its state changes only if it is another version. */
void memory_report(struct process *process);

#endif
