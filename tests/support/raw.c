#include "tests/support/raw.h"

#include <errno.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include "tests/support/check.h"

long raw_syscall(long number, const long arguments[6])
{
#if defined(__x86_64__)
    register long r10 __asm__("r10") = arguments[3];
    register long r8 __asm__("r8") = arguments[4];
    register long r9 __asm__("r9") = arguments[5];
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(arguments[0]), "S"(arguments[1]), "d"(arguments[2]), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
#elif defined(__aarch64__)
    register long x8 __asm__("x8") = number;
    register long x0 __asm__("x0") = arguments[0];
    register long x1 __asm__("x1") = arguments[1];
    register long x2 __asm__("x2") = arguments[2];
    register long x3 __asm__("x3") = arguments[3];
    register long x4 __asm__("x4") = arguments[4];
    register long x5 __asm__("x5") = arguments[5];
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5) : "memory");
    return x0;
#else
#error "raw system calls are written for x86-64 and arm64"
#endif
}

static bool transfer_all(long number, int fd, long address, long size)
{
    while (size > 0) {
        long count = RAW(number, fd, address, size, MSG_NOSIGNAL);
        if (count == -EINTR)
            continue;
        if (count <= 0)
            return false;
        address += count;
        size -= count;
    }
    return true;
}

bool raw_send_all(int fd, const void *data, size_t size)
{
    return transfer_all(SYS_sendto, fd, (long)data, (long)size);
}

bool raw_receive_all(int fd, void *data, size_t size)
{
    return transfer_all(SYS_recvfrom, fd, (long)data, (long)size);
}

long kernel_received(int fd)
{
    struct tcp_info info = {0};
    socklen_t size = sizeof info;
    long result = RAW(SYS_getsockopt, fd, IPPROTO_TCP, TCP_INFO, (long)&info, (long)&size);
    if (result < 0)
        fail("TCP_INFO of descriptor %d: %s", fd, strerror((int)-result));
    return (long)info.tcpi_bytes_received;
}
