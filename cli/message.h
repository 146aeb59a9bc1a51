/* Lines on stderr, with control characters escaped. */
#ifndef SDP_CLI_MESSAGE_H
#define SDP_CLI_MESSAGE_H

/* Begins with "sdp: ". Returns EXIT_FAILURE. */
int complain(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* For struct report. */
void print_finding(const char *finding);

/* asprintf for a short-lived command: it exits if memory has run out. */
char *format_text(const char *format, ...) __attribute__((format(printf, 1, 2), returns_nonnull));

#endif
