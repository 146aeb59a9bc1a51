/* Keeps the log's file or socket open among the library's own descriptors, so that it outlasts setuid and chroot. */
#ifndef SDP_BASE_LOG_FD_H
#define SDP_BASE_LOG_FD_H

/* Once the rules have been read. */
void log_fd_keep(void);

/* After a change of namespace: a Unix socket would still reach the abstract names of the old one. */
void log_fd_renew_socket(void);

#endif
