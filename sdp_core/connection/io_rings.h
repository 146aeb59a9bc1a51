/* The io_urings whose every request the library sees before the kernel does. Under the control lock. */
#ifndef SDP_CONNECTION_IO_RINGS_H
#define SDP_CONNECTION_IO_RINGS_H

#include <stdbool.h>

/* Each takes the ring's descriptor. */
bool io_rings_add(int fd); /* false if memory is out */
void io_rings_remove(int fd);
bool io_rings_have(int fd);

#endif
