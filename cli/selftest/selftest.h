/* `sdp selftest`. The client gives orders on a TCP connection; the listener carries each out, and answers. */
#ifndef SDP_CLI_SELFTEST_H
#define SDP_CLI_SELFTEST_H

#include <stdio.h>

#include "cli/trial.h"

/* No call has a timeout, which would rule zero-copy out. An alarm ends a process that hangs. */
enum { PATIENCE_SECONDS = 60, LARGEST_CALL = 4 << 20, DESCRIPTION_SIZE = 4096, ORDER_MAGIC = 0x73647431 };

enum order_kind {
    ORDER_ANSWER,  /* only that */
    ORDER_TAKE,    /* receives the pattern, and checks it */
    ORDER_GIVE,    /* sends it */
    ORDER_ECHO,    /* returns the bytes as they come */
    ORDER_DISCARD, /* for speed */
    ORDER_REASON,  /* sends its reason's code first */
    ORDER_DESCRIBE /* sends DESCRIPTION_SIZE bytes about its host first */
};

/* Little-endian, as the library requires of both hosts. */
struct order {
    uint32_t magic, kind;
    uint32_t total, call_size; /* of the payload; with a call size of 0 the sizes vary */
};

struct answer {
    uint32_t magic, is_exact;
    uint64_t tcp_received; /* by the listener's kernel, on this connection; 0 after ORDER_ANSWER */
};

/* pattern.c: the payload of an order, from its start. No stretch of it repeats. */
void pattern_fill(char *bytes, uint64_t offset, size_t size);
bool pattern_matches(const char *bytes, uint64_t offset, size_t size);
/* The buffer is spoilt after each call, as a program may. */
bool pattern_send(int fd, uint32_t total, uint32_t call_size);
/* False if the stream ends early, or has a wrong byte. */
bool pattern_receive(int fd, uint32_t total, uint32_t call_size);
/* LARGEST_CALL bytes. */
char *call_buffer(void);

/* listener.c */
void selftest_serve(int fd);
void selftest_prepare(int fd);

/* host.c: the kernel and adapters, with nothing that identifies the host. */
void describe_host(char description[DESCRIPTION_SIZE]);
/* The device's number in that description, or -1. */
int adapter_number(const char *device);

/* checks.c */
enum { ON_TCP = 1, ON_SHM = 2, ON_VERBS = 4, ON_FIRST_MANAGER = 8 };

struct check {
    const char *name;
    unsigned paths;
    const char *zcopy_threshold;
    void (*run)(int fd, const struct check *); /* prints the result, or exits */
    uint32_t size;
};

/* The first is the move itself. They end with an empty one. */
extern const struct check checks[];

enum trial_outcome check_run(const struct check *check, const struct addrinfo *addresses, bool on_tcp);
/* Prints the listener's description. */
enum trial_outcome check_describe_listener(const struct addrinfo *addresses);
/* The program that a hand-over's exec starts, without the library. */
int check_read_standard_input(void);

#define READER_LABEL "reader"

#endif
