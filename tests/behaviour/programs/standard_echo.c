/* Echoes the socket that is its standard input and output: by a copy, as sshd would, or by read and stdio. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int count, char **arguments)
{
    char bytes[4096];
    int fd = STDIN_FILENO;
    if (count > 1 && !strcmp(arguments[1], "copy")) {
        fd = dup(fd);
        int null = open("/dev/null", O_RDWR);
        if (dup2(null, STDIN_FILENO) < 0 || dup2(null, STDOUT_FILENO) < 0)
            return 1;
    }
    ssize_t size;
    while ((size = read(fd, bytes, sizeof bytes)) > 0)
        if (fd ? write(fd, bytes, (size_t)size) != size : !fwrite(bytes, (size_t)size, 1, stdout) || fflush(stdout))
            return 1;
    return size < 0;
}
