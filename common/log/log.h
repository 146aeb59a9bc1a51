/* Messages by level. The numbers are those of OFED's libsdp. */
#ifndef SDP_COMMON_LOG_LOG_H
#define SDP_COMMON_LOG_LOG_H

#include <stdbool.h>

enum log_level {
    LOG_AT_DEBUG = 1,
    LOG_AT_RULE_TRIED = 3,
    LOG_AT_RULE_MATCHED = 4,
    LOG_AT_CONNECTION = 7,
    LOG_AT_WARNING = 8,
    LOG_AT_ERROR = 9,
};

/* The destination "file NAME" is a file where OFED's libsdp would have put it. */
#define OLD_LOG_FILE_PREFIX "file "

/* Until the rules have been read, errors go to stderr. */
void log_configure(unsigned level, const char *destination);
void log_set_level(unsigned level);

bool log_wanted(enum log_level level);

/* One line in one write. Keeps errno; takes no lock, allocates nothing and is no cancellation point. */
void log_line(enum log_level level, const char *format, ...) __attribute__((format(printf, 2, 3)));

#endif
