/* A buffer is the caller's again the moment that a call returns, zero-copy or not. `rounds` calls of 1 MiB each. */
#include <sys/mman.h>

#include "tests/support/tools.h"

enum fate { REUSED, UNMAPPED, REMAPPED, DISCARDED };

static char *map_buffer(char *place)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (place ? MAP_FIXED : 0);
    char *buffer = mmap(place, MIB, PROT_READ | PROT_WRITE, flags, -1, 0);
    EXPECT_TRUE(buffer != MAP_FAILED);
    return buffer;
}

/* By raw calls where it can, as libc's own free() does: no hook sees them. */
static char *recycle(char *buffer, long fate)
{
    if (fate == REUSED)
        return memset(buffer, 0, MIB);
    if (fate == REMAPPED)
        return map_buffer(buffer);
    OK(RAW(fate == UNMAPPED ? SYS_munmap : SYS_madvise, (long)buffer, MIB, MADV_DONTNEED));
    return fate == UNMAPPED ? map_buffer(NULL) : buffer;
}

FAR_STEP(receive_and_recycle)
{
    char *buffer = map_buffer(NULL);
    for (long i = 0; i < job.rounds; i++) {
        if (random_below(4) == 0)
            sleep_us(random_size(13));
        check_received(buffer, EXPECT(recv(fd, buffer, MIB, MSG_WAITALL), MIB));
        buffer = recycle(buffer, argument);
    }
    return 0;
}

BODY(send_and_recycle)
{
    char *buffer = map_buffer(NULL);
    FAR_START(receive_and_recycle, variant);
    for (long i = 0; i < job.rounds; i++) {
        write_outgoing(buffer, MIB);
        SENDS(write(fd, buffer, MIB), MIB);
        buffer = recycle(buffer, variant);
    }
    FAR_FINISH();
}
ROW(reused, ONE_ROLE | STALLS, send_and_recycle, REUSED)
ROW(unmapped, ONE_ROLE | STALLS, send_and_recycle, UNMAPPED)
ROW(remapped, ONE_ROLE | STALLS, send_and_recycle, REMAPPED)
ROW(discarded, ONE_ROLE | STALLS, send_and_recycle, DISCARDED)

CASE(read_only, ONE_ROLE | STALLS)
{
    char *buffer = mmap(NULL, MIB, PROT_READ, MAP_SHARED, outgoing_file(MIB), 0);
    EXPECT_TRUE(buffer != MAP_FAILED);
    FAR_START(take, MIB);
    SENDS(write(fd, buffer, MIB), MIB);
    OK(munmap(buffer, MIB));
    FAR_FINISH();
}

CASE(reused_after_a_short_send_to_an_idle_reader, ONE_ROLE | STALLS)
{
    char *buffer = map_buffer(NULL);
    write_outgoing(buffer, MIB);
    long count = count_sent(EXPECT_RANGE(send(fd, buffer, MIB, MSG_DONTWAIT), 1, MIB));
    recycle(buffer, REUSED);
    FAR(take, count);
}
