/* The log's file or socket. It is opened for each line, unless a later layer keeps a descriptor of it. */
#ifndef SDP_COMMON_LOG_DESTINATION_H
#define SDP_COMMON_LOG_DESTINATION_H

#include <stdbool.h>
#include <stddef.h>

/* Takes the setting log_destination. */
void destination_choose(const char *setting);

bool destination_is_stderr(void);
bool destination_is_syslog(void);
const char *destination_path(void);

/* False, with errno, if the line was not delivered. */
bool destination_write(const char *line, size_t length);

/* A closed pipe or a limit on file size must not kill the program. */
bool write_without_signal(int fd, const char *line, size_t length);

/* The rest is for that layer. This gives a descriptor that is worth keeping, or -1. Keeps errno. */
int destination_open(void);

/* The kept one, or -1. Rotation replaces its file, but not its number. */
extern int destination_fd;

/* After a change of that number, and before the old one is used for anything else. */
void destination_await_writers(void);

/* Asked before a line opens a descriptor. It is urgent if the line has nowhere else to go. */
extern bool (*_Atomic destination_may_open)(bool is_urgent);

#endif
