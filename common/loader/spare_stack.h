/* Reading the rules loads a library, which takes more stack than a program's fiber may have. */
#ifndef SDP_COMMON_LOADER_SPARE_STACK_H
#define SDP_COMMON_LOADER_SPARE_STACK_H

/* Calls the function on a stack of its own, or on this one if memory is out. Block signals first. */
void call_on_spare_stack(void (*function)(void));

#endif
