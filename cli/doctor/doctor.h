/* The parts of `sdp doctor`. Each prints its findings as it goes. */
#ifndef SDP_CLI_DOCTOR_H
#define SDP_CLI_DOCTOR_H

#include <stdbool.h>
#include <sys/types.h>

#include "cli/job.h"

#define PRINTF_AT(index) __attribute__((format(printf, index, (index) + 1)))

void found_good(const char *subject, const char *format, ...) PRINTF_AT(2);
/* A limit that may well be meant. */
void found_limit(const char *subject, const char *remedy, const char *format, ...) PRINTF_AT(3);
/* Makes the exit status 1. */
void found_problem(const char *subject, const char *remedy, const char *format, ...) PRINTF_AT(3);

void examine_shm(void);
void examine_shm_folder(const char *path);
void examine_rdma(const struct settings *settings);
void examine_process(pid_t pid);

void examine_root(pid_t pid, bool has_moved);
void examine_process_limits(pid_t pid);
void examine_locked_memory(pid_t pid);

#endif
