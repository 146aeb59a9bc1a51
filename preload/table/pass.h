/* Sockets that go to, or come from, a process that is no forked relative. Each returns first, and can move again once
 * one side is rid of it: marks.h and heirs.h tell when. All keep errno. */
#ifndef SDP_PRELOAD_TABLE_PASS_H
#define SDP_PRELOAD_TABLE_PASS_H

#include <stdbool.h>
#include <sys/socket.h>

/* For the descriptors in a message's SCM_RIGHTS: before it is sent, if that has failed, and after it is received. */
void pass_send(const struct msghdr *message);
void pass_withdraw(const struct msghdr *message);
void pass_receive(int channel, const struct msghdr *message, int flags);

/* For the sockets that lack close-on-exec: before exec, and around a call that starts another program. */
void pass_to_exec(void);
bool pass_begin_spawn(void);
void pass_end_spawn(bool began);

/* At load: the socket that the program before exec has left as standard input, if it has. */
void pass_take_standard_input(void);

#endif
