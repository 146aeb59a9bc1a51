/* A provider maps queues and doorbells from its uverbs descriptor. Each mapping holds the device context open, so a
 * forked child that kept them would keep its dead parent's queue pairs answering. Under the control lock. */
#ifndef SDP_CM_MAPPINGS_H
#define SDP_CM_MAPPINGS_H

/* Calls `open_contexts`. What that maps stays in forked children, which go on using those contexts. */
void mappings_keep_from(void (*open_contexts)(void *), void *argument);

/* In a forked child, once our descriptors are closed. A mapping does not show its context, so all of them stay if the
 * program has opened a device itself. */
void mappings_drop(void);

#endif
