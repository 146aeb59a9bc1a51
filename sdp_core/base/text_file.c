#include "sdp_core/base/text_file.h"

#include <fcntl.h>
#include <stdlib.h>

#include "sdp_core/base/sys.h"

long text_file_read(const char *path, char *text, size_t size)
{
    text[0] = 0;
    long fd = SYS(openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return fd;
    long count = SYS(read, fd, text, size - 1);
    SYS(close, fd);
    if (count >= 0)
        text[count] = 0;
    return count;
}

long text_file_number(const char *path, long fallback)
{
    char text[32];
    char *end = text;
    text_file_read(path, text, sizeof text);
    long number = strtol(text, &end, 10);
    return end == text ? fallback : number;
}
