/* Working memory for one call, too large for the stack. It is kept for reuse. With signals deferred. */
#ifndef SDP_BASE_SCRATCH_H
#define SDP_BASE_SCRATCH_H

#include <stddef.h>

void *scratch_take(size_t size);  /* NULL when memory is out */
void scratch_give(void *scratch); /* accepts NULL */

#endif
