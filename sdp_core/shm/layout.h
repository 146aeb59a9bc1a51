/* The memory that two ends share: this header, then the two rings. The peer can write any of it at any time. */
#ifndef SDP_SHM_LAYOUT_H
#define SDP_SHM_LAYOUT_H

#include <stdatomic.h>
#include <stdint.h>

/* Covers the handshake and this layout. */
enum { SHM_VERSION = 2 };

enum {
    SHM_HEADER_SIZE = 64 << 10, /* a multiple of any page size */
    SHM_SMALLEST_RING = 128 << 10,
    SHM_LARGEST_RING = 4 << 20,
    SHM_INLINE_SIZE = 48,
};

#define NO_INLINE_DATA (UINT64_C(1) << 63)

/* The low bits of lane.cursor. */
enum { LANE_READY = 1, LANE_STARTED = 2, LANE_FROZEN = 4, LANE_STATE_BITS = 3 };

/* In an end's signals, beside SIGNAL_PEER_CHANGED: the other end sleeps, and wants the doorbell. */
enum { RING_ON_BYTES = 2, RING_ON_ROOM = 4 };

/* One direction. Lines are 128 bytes apart, as processors fetch them in pairs. */
struct lane {
    /* The writer's line. It repeats the last message, if that is tiny, which then crosses in one line and not two. */
    _Alignas(128) _Atomic uint64_t end;
    _Atomic uint64_t
        inline_from; /* the inline data's offset, or NO_INLINE_DATA; stored before the data, and `end` after it */
    char inline_data[SHM_INLINE_SIZE];
    _Atomic uint64_t stamp; /* when the byte at `stamp_offset` was sent; stored before `end` */

    /* The reader's line: its cursor above the state. 0 until it has reached the start. */
    _Alignas(128) _Atomic uint64_t cursor;

    /* Rarely written. */
    _Alignas(128) _Atomic uint64_t start;
    _Atomic uint64_t wake_at;  /* the cursor that a sleeping writer waits for */
    _Atomic uint32_t complete; /* the ring holds all that the writer accepted */

    /* For this lane's writer, as an end. */
    _Alignas(128) _Atomic uint32_t signals;
    _Atomic uint64_t stamp_offset; /* set by a reader that must put several connections in order of arrival */
};

/* Lane and ring 0 carry the client's bytes. */
struct shm_header {
    struct lane lanes[2];
};

_Static_assert(sizeof(struct shm_header) == 1024, "the layout is fixed by SHM_VERSION");

#endif
