/* What /proc says of another process. */
#ifndef SDP_CLI_PROC_H
#define SDP_CLI_PROC_H

#include <dirent.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/types.h>

#define LIBRARY_IN_MAPS "/libsdp.so"

struct proc_path {
    char text[320];
};

struct proc_path proc_path(pid_t pid, const char *file);

/* The next process in opendir("/proc"), or 0. */
pid_t proc_next(DIR *folder);

/* The first line of the file that holds `text`, to be freed. Else NULL, and errno is 0 if the file could be read. */
char *proc_line(pid_t pid, const char *file, const char *text);

/* The same for a line that begins with `label`. `status` also has the process's name, which may look like a label. */
char *proc_field(pid_t pid, const char *file, const char *label);

/* The strings of `cmdline` or `environ`, ended by NULL. They last as long as the command. */
char **proc_strings(pid_t pid, const char *file);

/* The last number on the line of `status` with that name, or `fallback`. */
unsigned long proc_status(pid_t pid, const char *name, int base, unsigned long fallback);

/* 1, 0, or a negative errno. */
int proc_has_library(pid_t pid);

/* `kind` is "net", "mnt" and so on. Only a namespace that can be seen differs. */
bool proc_namespace_differs(pid_t pid, const char *kind);

/* Its inode, or 0. */
uint64_t proc_namespace(pid_t pid, const char *kind);

/* A socket in the process's network namespace, or -1. */
int proc_socket_beside(pid_t pid, int family, int type, int protocol);

/* The real ids; -1 if it has ended. */
struct owner {
    uid_t user;
    gid_t group;
};

struct owner proc_owner(pid_t pid);

/* Whether `sdp off` has marked it. */
bool proc_is_off(pid_t pid);

/* Calls `visit` with the target of each descriptor's link. */
void proc_each_descriptor(pid_t pid, void (*visit)(const char *target, void *context), void *context);

/* 0 unless that descriptor is a socket. */
uint64_t proc_socket_inode(pid_t pid, unsigned fd);

/* The kernel's short name for it, terminated. */
void proc_name(pid_t pid, char *name, size_t size);

#endif
