#include "sdp_core/shm/memory.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include "sdp_core/base/memory_limits.h"
#include "sdp_core/base/sys.h"

enum { SEALS = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL };

static size_t not_inherited,
    mappings_not_inherited; /* our part of memory_limits.h's counts that a child does not get */

bool shm_memory_has_room(size_t size)
{
    return memory_limits_allow(size);
}

long shm_memory_create(size_t size)
{
    long fd = SYS(memfd_create, "libsdp", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd < 0)
        return fd;
    long result = SYS(ftruncate, fd, size);
    if (!result)
        result = SYS(fcntl, fd, F_ADD_SEALS, SEALS);
    if (result < 0)
        SYS(close, fd);
    return result < 0 ? result : fd;
}

void *shm_memory_map(int fd, size_t size)
{
    struct stat status = {0};
    struct statfs system = {0};
    long seals = SYS(fcntl, fd, F_GET_SEALS);
    if (seals < 0 || (seals & SEALS) != SEALS || !shm_memory_has_room(size))
        return NULL;
    SYS(fstat, fd, &status);
    SYS(fstatfs, fd, &system); /* huge pages can run out at a fault */
    if (system.f_type != TMPFS_MAGIC || (size_t)status.st_size != size)
        return NULL;
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        return NULL;
    SYS(madvise, memory, size, MADV_DONTFORK);
    memory_in_rings += size;
    not_inherited += size;
    mappings_for_rings++;
    mappings_not_inherited++;
    return memory;
}

void shm_memory_keep_in_children(void *memory, size_t size)
{
    SYS(madvise, memory, size, MADV_DOFORK);
    not_inherited -= size;
    mappings_not_inherited--;
}

void shm_memory_unmap(void *memory, size_t size, bool was_kept_in_children)
{
    munmap(memory, size);
    memory_in_rings -= size;
    not_inherited -= was_kept_in_children ? 0 : size;
    mappings_for_rings--;
    mappings_not_inherited -= !was_kept_in_children;
}

void shm_memory_forked(void)
{
    memory_in_rings -= not_inherited;
    mappings_for_rings -= mappings_not_inherited;
    not_inherited = mappings_not_inherited = 0;
}
