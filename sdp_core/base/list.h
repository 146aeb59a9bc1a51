/* Intrusive lists: glibc's sys/queue.h, and the safe walk that it lacks. */
#ifndef SDP_BASE_LIST_H
#define SDP_BASE_LIST_H

#include <stddef.h>
#include <sys/queue.h>

/* The body may unlink `item`. */
#define list_for_each(item, first, next)                                             \
    for (__typeof__(&*(first)) item = (first), item##_following = NULL; /* NOLINT */ \
         (item) && (item##_following = (item)->next, 1); (item) = item##_following)

#endif
