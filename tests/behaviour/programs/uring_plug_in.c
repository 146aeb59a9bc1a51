#include "tests/behaviour/programs/uring_plug_in.h"

static int set_up(struct io_uring *ring, unsigned flags)
{
    return io_uring_queue_init(8, ring, flags);
}

static int complete(struct io_uring *ring)
{
    int result = io_uring_submit(ring);
    struct io_uring_cqe *completion;
    for (int left = result; left > 0 && !(result = io_uring_wait_cqe(ring, &completion)); left--) {
        result = completion->res;
        io_uring_cqe_seen(ring, completion);
    }
    return result;
}

__attribute__((visibility("default")))
const struct uring_calls uring_calls = {set_up, complete, io_uring_register_files, io_uring_queue_exit};
