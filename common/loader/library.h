/* Loads a library on first need, out of the program's sight, and fills a table of function pointers.
 *
 *     #define NETTLE_CALLS(X) X(nettle_hmac_sha256_update) X(nettle_hmac_sha256_digest)
 *     static struct { NETTLE_CALLS(LIBRARY_POINTER) } nettle;
 *     const char *failure = library_open("libnettle.so.8", LIBRARY_SHARED_LIBC, NETTLE_CALLS(LIBRARY_NAME), &nettle);
 */
#ifndef SDP_COMMON_LOADER_LIBRARY_H
#define SDP_COMMON_LOADER_LIBRARY_H

#define LIBRARY_POINTER(name) __typeof__(name) *(name);
#define LIBRARY_NAME(name) #name "\0"

enum library_isolation {
    /* Shares errno and malloc with the program. A name that the program exports overrides the library's own. */
    LIBRARY_SHARED_LIBC,
    /* Gets a namespace and a libc of its own, so neither the program's names nor its malloc reach it.
     * Call it only from the thread that opened it. (RTLD_DEEPBIND would mix the program's malloc with libc's free.) */
    LIBRARY_OWN_LIBC,
};

/* `names` follow each other, each ended by a zero byte, and an empty one is the last. `table` has a pointer for each.
 * Returns NULL, or the cause of the failure, valid until this thread's next call to the dynamic loader. */
const char *library_open(const char *soname, enum library_isolation isolation, const char *names, void *table);

#endif
