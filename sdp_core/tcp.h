/* What the kernel knows of the TCP socket. */
#ifndef SDP_TCP_H
#define SDP_TCP_H

#include <stdbool.h>
#include <stdint.h>

enum tcp_phase { PHASE_CONNECTING, PHASE_OPEN, PHASE_ENDED };

enum tcp_phase tcp_phase(int fd);

/* The bytes that programs have written or read. False if the direction has ended, or the count would not stand still.
 */
bool tcp_written(int fd, bool is_client, uint64_t *count, uint64_t *unacknowledged);
bool tcp_read(int fd, uint64_t *count);

uint64_t tcp_received(int fd); /* a FIN counts 1 */
uint64_t tcp_unread(int fd);

/* Resets the connection now, for every holder of the socket. False if the kernel has no error to report for it. */
bool tcp_abort(int fd);

#endif
