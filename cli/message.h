/* Lines on stderr, with control characters escaped. */
#ifndef SDP_CLI_MESSAGE_H
#define SDP_CLI_MESSAGE_H

#include <stddef.h>

extern const char *message_prefix;

/* Begins with the prefix, "sdp" unless it is changed. Returns EXIT_FAILURE. */
int complain(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* For struct report. */
void print_finding(const char *finding);

/* asprintf for a short-lived command: it exits if memory has run out. */
char *format_text(const char *format, ...) __attribute__((format(printf, 1, 2), returns_nonnull));

/* Makes room for one more element in an array that only this function has grown, or exits likewise. */
void *grow_array(void *array, size_t count, size_t size) __attribute__((returns_nonnull));

#endif
