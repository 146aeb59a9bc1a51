/* Small files of /proc and /sys, read without stdio. */
#ifndef SDP_BASE_TEXT_FILE_H
#define SDP_BASE_TEXT_FILE_H

#include <stddef.h>

/* The file's first size - 1 bytes, terminated. Their count, or a negative errno. */
long text_file_read(const char *path, char *text, size_t size);

/* The number that the file begins with; `fallback` if it has none. */
long text_file_number(const char *path, long fallback);

#endif
