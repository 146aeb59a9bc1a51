/* Looks into the symbol tables of loaded objects without dlsym, which we wrap. A sanitizer's runtime calls dlsym before
 * it has set itself up, so nothing here is instrumented, or calls a function that a sanitizer replaces. */
#ifndef SDP_PRELOAD_LIBC_SYMBOLS_H
#define SDP_PRELOAD_LIBC_SYMBOLS_H

#include <link.h>
#include <stdbool.h>

#define UNINSTRUMENTED __attribute__((no_sanitize("address", "thread", "undefined")))

/* The object that holds the address, or NULL. */
const struct link_map *object_at(const void *address);
const struct link_map *object_of_library(void);
const struct link_map *object_of_libc(void);

/* Whether the path names libc, or one of the files that were apart from it before glibc 2.34. */
bool path_is_glibc(const char *path);

/* The default version of a function that the object itself defines, or NULL. */
void *symbol_in(const struct link_map *object, const char *name);

/* The first in the objects that were loaded after this one. The search must end before any that can be unloaded. */
void *symbol_after(const struct link_map *object, const char *name);

#endif
