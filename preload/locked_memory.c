/* mlockall counts the whole address space against the limit on locked memory, and so our rings too. */
#include <sys/mman.h>

#include "preload/libc/real.h"
#include "sdp_core/base/memory_limits.h"
#include "sdp_core/process/process.h"

WRAPPER int mlockall(int flags)
{
    long result = SYS(mlockall, flags);
    if (result == -ENOMEM && process_can_start_over()) {
        process_suspend(REASON_RESOURCES);
        result = SYS(mlockall, flags);
        process_resume();
    }
    if (!result) {
        memory_is_all_locked = flags & MCL_FUTURE;
        process_fit_memory_limits();
    }
    return (int)libc_result(result);
}

WRAPPER int munlockall(void)
{
    memory_is_all_locked = false;
    return (int)libc_result(SYS(munlockall));
}
