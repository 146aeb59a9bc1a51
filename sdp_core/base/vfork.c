#include "sdp_core/base/vfork.h"

#include "sdp_core/base/sys.h"

static long own_pid;
static _Thread_local bool has_vforked;

void vfork_expect(void)
{
    if (is_vfork_child())
        return;
    own_pid = SYS(getpid);
    has_vforked = true;
}

void vfork_forget(void)
{
    has_vforked = false;
}

bool is_vfork_child(void)
{
    if (LIKELY(!has_vforked))
        return false;
    has_vforked = SYS(getpid) != own_pid;
    return has_vforked;
}
