/* What the kernel knows of the TCP socket. */
#ifndef SDP_BASE_TCP_H
#define SDP_BASE_TCP_H

#include <sys/uio.h>

#include "sdp_core/base/backlog.h"

enum tcp_phase { TCP_PHASE_CONNECTING, TCP_PHASE_OPEN, TCP_PHASE_ENDED };

enum tcp_phase tcp_phase(int fd);

/* Unique among all sockets; 0 if the descriptor is none. */
uint64_t tcp_cookie(int fd);

/* What programs have written or read. False if the direction has ended, or the count would not stand still. */
bool tcp_written(int fd, bool is_client, struct backlog *backlog);
bool tcp_read(int fd, uint64_t at_least, uint64_t *count); /* `at_least` is what they are known to have read */

/* In any state, for reports: a FIN that was sent may count 1. */
void tcp_carried(int fd, bool is_client, uint64_t *sent, uint64_t *received);

uint64_t tcp_received(int fd); /* a FIN counts 1 */
uint64_t tcp_unread(int fd);

/* Resets the connection now, for every holder of the socket. False if the kernel has no error to report for it. */
bool tcp_abort(int fd);

/* The peer is dead. Puts these bytes behind the first `kept` unread ones, then an end of file, for every holder of the
 * socket. On failure it may have lost the unread ones. */
bool tcp_refill(int fd, size_t kept, const struct iovec parts[2]);

bool tcp_is_socket(int fd);

#endif
