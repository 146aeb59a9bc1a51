/* A vfork child shares our memory but not our descriptors, and must leave the tables alone. */
#ifndef SDP_BASE_VFORK_H
#define SDP_BASE_VFORK_H

#include <stdbool.h>

void vfork_expect(void); /* this thread is about to call vfork */
void vfork_forget(void); /* in the child of a real fork */
bool is_vfork_child(void);

#endif
