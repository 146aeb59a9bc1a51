/* stdio reads, writes and closes by names that we cannot wrap, so a socket that gets under a FILE returns for good. */
#ifndef SDP_PRELOAD_TABLE_FILES_H
#define SDP_PRELOAD_TABLE_FILES_H

#include <stdbool.h>

/* Whether a FILE has this descriptor, as far as the program can know its number. */
bool stdio_uses(int fd);

#endif
