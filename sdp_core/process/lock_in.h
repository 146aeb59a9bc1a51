/* A daemon locks itself in before its first connection is busy. Just before each step, the library gets what a move on
 * shm will need, and nothing that leads out again. For a process that has a TCP socket. */
#ifndef SDP_PROCESS_LOCK_IN_H
#define SDP_PROCESS_LOCK_IN_H

#include <sys/types.h>

/* Makes a system call after which /proc is out of reach. Its result, or a negative errno. */
long lock_in_files(long number, const long arguments[6]);

/* No thread can be started after this. */
void lock_in_threads(void);

/* A peer deals only with the user who owns the TCP socket. So root gives the user that it is about to become the
 * connections that only this process holds. */
void lock_in_give_sockets(uid_t to);
void lock_in_restore_owners(void); /* undoes that, if it has stayed root after all */

#endif
