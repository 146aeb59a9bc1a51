/* The program's name and our variables, as they were at load. A setuid program has no variables. */
#ifndef SDP_COMMON_INPUT_ENVIRONMENT_H
#define SDP_COMMON_INPUT_ENVIRONMENT_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#define VARIABLE_PREFIX "LIBSDP_"
#define RULES_FILE_VARIABLE "LIBSDP_CONFIG_FILE"
#define SUMMARY_VARIABLE "LIBSDP_SUMMARY" /* set by `sdp run --summary` */
#define SUMMARY_LINK_VARIABLE SUMMARY_VARIABLE "_LINK"

/* LIBSDP_HEX_NAME stands for LIBSDP_NAME, in hexadecimal: no shell on the way to another host can misread that. */
#define HEX_VARIABLE_PREFIX "LIBSDP_HEX_"

/* `sdp explain --pid` finds this in a process's memory by its mark, which must change with the layout. */
#define STARTUP_MARK "libsdp startup 1"

struct startup {
    char mark[sizeof STARTUP_MARK];
    char program[NAME_MAX + 1], script[NAME_MAX + 1];
    uint8_t overflowed;
    uint32_t used;
    char variables[4 * PATH_MAX]; /* name, zero, value, zero, and so on */
};

extern const char *const simple_variables[2];

const char *environment_program(void);
const char *environment_script(void); /* "" unless the program is an interpreter that runs one */
const char *environment_get(const char *name);

/* The working folder: as at load if a variable names a log file in it, since a daemon leaves for /. */
bool environment_folder(char folder[PATH_MAX]);

/* How many processes of this job run on this host, as its launcher says; else 1. */
unsigned environment_local_ranks(void);

/* Walks the names, from NULL to NULL. */
const char *environment_next(const char *name);

/* The name of the old variable that asks for `sdp` everywhere, if one is set. */
const char *environment_simple_variable(void);

bool environment_overflowed(void);

/* Copies the program's name and our variables before the program can overwrite them. No I/O, no allocation. */
void environment_capture(char **argv, char **environment);

/* Instead of that: takes on another process's, which may hold anything. */
void environment_adopt(const struct startup *other);

#endif
