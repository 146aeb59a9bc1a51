/* Turns a file, however an editor saved it, into lines that each end in '\n'. */
#ifndef SDP_COMMON_INPUT_TEXT_H
#define SDP_COMMON_INPUT_TEXT_H

#include <string.h>

#include "common/input/report.h"

enum { TEXT_MAX_SIZE = 4 << 20 };

/* Each returns text to be freed, or NULL after reporting why not. */
char *text_read(int fd, struct report *report);
/* An absolute path is taken below `root`, which may be "". A pipe or a device is refused unless `may_wait`. */
char *text_read_file(const char *root, const char *path, bool may_wait, struct report *report);
char *text_clean(const char *bytes, size_t size, struct report *report);

/* Cuts the next line that is not blank off `*text`, less its comment and outer blanks, and counts report->line up. */
char *text_next_line(char **text, struct report *report);

/* Drops the blanks at both ends, in place. */
char *text_trim(char *text);

static inline bool text_starts(const char *text, const char *prefix)
{
    return text[0] == prefix[0] && strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Compares without regard to case. The program's locale has no say, as it has in strcasecmp. */
bool text_same(const char *one, const char *other);

/* Returns false if one of the 2 * size characters is no hexadecimal digit. */
bool text_from_hex(const char *digits, unsigned char *bytes, size_t size);

#endif
