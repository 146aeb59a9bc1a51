/* The service thread does long work in slices, so that other work waits little. */
#ifndef SDP_BASE_SLICE_H
#define SDP_BASE_SLICE_H

#include "sdp_core/base/clock.h"
#include "sdp_core/base/sys.h"

#define SLICE_TIME (200 * MICROSECOND)

/* The CPU time of a slice. One that lasted much longer was preempted or throttled. */
static inline uint64_t slice_cost(uint64_t began, uint64_t ended)
{
    return least(ended - began, 2 * SLICE_TIME);
}

#endif
