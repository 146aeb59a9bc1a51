#include "sdp_core/base/totals.h"

#include <sys/mman.h>

#include "sdp_core/base/clock.h"
#include "sdp_core/base/sys.h"

static struct totals unshared;
struct shared_totals totals = {.counts = &unshared};

void totals_open(void)
{
    long page = SYS(mmap, NULL, sizeof unshared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (page < 0)
        return;
    totals = (struct shared_totals){clock_now() ^ (uint64_t)page << 16, (struct totals *)page};
}
