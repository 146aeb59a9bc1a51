/* Why a connection stays on TCP, returns to it, or is reset. docs/reasons.md has a row for each code. */
#ifndef SDP_REASON_H
#define SDP_REASON_H

/* X(name, code, whether a later attempt may succeed, explanation) */
#define REASONS(X)                                                                                          \
    X(NONE, "none", true, "")                                                                               \
    X(NOT_BUSY, "not-busy", true, "it has made fewer data calls than move_after")                           \
    X(RULE, "rule", false, "the rules say TCP")                                                             \
    X(BAD_RULES, "bad-rules", false, "the rules file is broken or missing")                                 \
    X(OFF, "off", false, "`sdp off` was run on the process")                                                \
    X(MEETING, "meeting", true, "it is looking for the peer")                                               \
    X(NO_PATH, "no-path", false, "none of the allowed transports reaches the peer")                         \
    X(KERNEL_FAMILY, "kernel-family", false, "the kernel alone serves the socket")                          \
    X(NO_FAMILY, "no-family", true, "the kernel lacks that family, or it refused the socket")               \
    X(NO_DEVICE, "no-device", true, "this host has no usable RDMA device")                                  \
    X(NO_PEER, "no-peer", true, "no libsdp answered at the other end")                                      \
    X(NO_MANAGER, "no-manager", true, "the ends have no connection manager in common")                      \
    X(PORTS_DIFFER, "ports-differ", true, "no RDMA port of this host can talk to one of the peer's")        \
    X(TUNNEL, "tunnel", false, "TCP's route leaves by a tunnel, which RDMA would bypass")                   \
    X(VERSION, "version", false, "the peer's libsdp speaks another version")                                \
    X(UNPROVEN, "unproven", true, "whoever answered did not prove to be the TCP peer")                      \
    X(NO_KEY, "no-key", false, "an end has no usable key")                                                  \
    X(WRONG_KEY, "wrong-key", false, "the ends hold different keys")                                        \
    X(TRUST_DIFFERS, "trust-differs", false, "only one end has trust = \"hosts\"")                          \
    X(RESOURCES, "resources", true, "descriptors, memory or threads are short")                             \
    X(FORBIDDEN, "forbidden", false, "a sandbox refused a call that the path needs")                        \
    X(UNSEEN_IO, "unseen-io", false, "the program does I/O that the library cannot see")                    \
    X(UNSEEN_WAIT, "unseen-wait", true, "the program may wait for the socket where the library cannot see") \
    X(LIBC_BYPASS, "libc-bypass", false, "the program loaded code that calls libc past the library")        \
    X(IO_URING, "io-uring", false, "the process uses io_uring")                                             \
    X(STDIO, "stdio", false, "the socket is descriptor 0, 1 or 2, or was given to stdio")                   \
    X(PASSED, "passed", false, "the socket was passed to another process")                                  \
    X(EXEC, "exec", false, "another program inherits the socket")                                           \
    X(SHARED, "shared", true, "a forked process also holds the socket")                                     \
    X(UNUSUAL_CALL, "unusual-call", false, "the program made a call that only the kernel serves")           \
    X(UNUSUAL_OPTION, "unusual-option", false, "the socket has an option that only the kernel serves")      \
    X(SANDBOX, "sandbox", true, "the process confines itself or changes its namespaces")                    \
    X(CLOSED, "closed", true, "the program closed or shut down the socket, or is ending")                   \
    X(PEER, "peer", true, "the peer closed, returned or died")                                              \
    X(STALLED, "stalled", true, "bytes lay unread, or the writer stayed blocked")                           \
    X(LINK, "link", true, "the link failed, or the peer stopped answering on it")                           \
    X(PROTOCOL, "protocol", false, "the peer broke the protocol")                                           \
    X(UNSETTLED, "unsettled", false, "a return could not be settled in time")                               \
    X(OWNER_GONE, "owner-gone", false, "the process that had moved the socket died")

#include <stdbool.h>

#define REASON_ENUMERATOR(name, code, passing, text) REASON_##name,
enum reason { REASONS(REASON_ENUMERATOR) REASON_COUNT };

const char *reason_code(enum reason reason);
const char *reason_text(enum reason reason);
bool reason_may_pass(enum reason reason);

/* For a failed system call of the library's own; `error` is a negative errno. */
enum reason reason_of_error(long error);

#endif
