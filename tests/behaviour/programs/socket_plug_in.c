/* A plug-in that opens a socket while the loader holds its lock. */
#include <sys/socket.h>
#include <unistd.h>

__attribute__((constructor)) static void at_load(void)
{
    close(socket(AF_INET, SOCK_STREAM, 0));
}
