/* One descriptor by SCM_RIGHTS, with one byte. */
#ifndef SDP_TESTS_PASSING_H
#define SDP_TESTS_PASSING_H

#include <stdbool.h>

long send_descriptor(int channel, int fd, bool by_sendmmsg); /* as sendmsg returns */
int receive_descriptor(int channel, int flags);

#endif
