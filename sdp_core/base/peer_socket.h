/* Unix sockets that others can write to. They can pass a descriptor whose close blocks for as long as they like: a
 * socket that lingers, or a file of FUSE. Reading a message or closing the socket would close it on our thread. */
#ifndef SDP_BASE_PEER_SOCKET_H
#define SDP_BASE_PEER_SOCKET_H

#include <stdbool.h>
#include <stddef.h>

#include "sdp_core/base/service.h"

/* Before it is read. */
void peer_socket_prepare(int fd);

/* True if from now on the kernel refuses to pass descriptors to the socket, as Linux 6.16 can, and none is waiting. */
bool peer_socket_refuse_descriptors(int fd);

/* As a recv that does not wait; but if descriptors come with the bytes, they stay unread and it gives -EPROTO. */
long peer_socket_receive(int fd, void *bytes, size_t size);

/* For a passed descriptor: it is a Unix socket to which a send with MSG_DONTWAIT never blocks. */
bool peer_socket_is_connected_stream(int fd);

/* The rest need the control lock. */

/* own_fd_take for a link, which is then watched for input. */
bool peer_socket_adopt(struct watch *link, long fd);

/* These close a socket with all that waits in it. */
void peer_socket_close(int fd);
void peer_socket_close_shared(int fd); /* one that was passed to us: its sender could make even a peek block */
void peer_socket_close_link(struct watch *link);
void peer_socket_close_listener(struct watch *listener);
void peer_socket_close_backlog(int fd); /* a listener that is not watched */

/* False once several sockets could not be closed safely, for want of a thread: then accept and dial no more. */
bool peer_socket_takes_links(void);

/* For a descriptor that a peek gave, while its message is still unread. Peek only if `count` more can be closed. */
bool peer_socket_can_close_passed(unsigned count);
void peer_socket_close_passed(int fd);

#endif
