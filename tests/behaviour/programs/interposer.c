/* Another preloaded library, which like socket_wrapper takes the real calls from libc's own handle. */
#include <dlfcn.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
#define OF_LIBC(name) ((__typeof__(name) *)dlsym(dlopen("libc.so.6", RTLD_LAZY | RTLD_DEEPBIND), #name))

EXPORTED ssize_t read(int fd, void *bytes, size_t count)
{
    return OF_LIBC(read)(fd, bytes, count);
}

EXPORTED ssize_t write(int fd, const void *bytes, size_t count)
{
    return OF_LIBC(write)(fd, bytes, count);
}
