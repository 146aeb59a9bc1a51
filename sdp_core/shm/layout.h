/* The memory that two peers share: their board, and for each channel a header followed by two rings. The peer can
 * write any of it at any time. */
#ifndef SDP_SHM_LAYOUT_H
#define SDP_SHM_LAYOUT_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Covers the handshake and this layout. */
enum { SHM_VERSION = 3 };

enum {
    SHM_HEADER_SIZE = 64 << 10, /* a multiple of any page size */
    SHM_SMALLEST_RING = 128 << 10,
    SHM_LARGEST_RING = 4 << 20,
    SHM_INLINE_SIZE = 48,
};

#define NO_INLINE_DATA (UINT64_C(1) << 63)

/* The low bits of lane.cursor. */
enum { LANE_READY = 1, LANE_STARTED = 2, LANE_FROZEN = 4, LANE_STATE_BITS = 3 };

/* An end that has fenced the channel still reads its ring, and wants to hear of changes. */
enum end_state { END_OPEN, END_FENCED, END_CLOSED };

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
    _Atomic uint32_t state;    /* of this lane's writer, as an end */

    /* For this lane's writer, as an end. */
    _Alignas(128) _Atomic uint32_t signals;
    _Atomic uint64_t stamp_offset; /* set by a reader that must put several connections in order of arrival */
    _Atomic uint64_t await_bytes, await_room; /* a bit for each doorbell of the other end's that wants to be rung */
    _Atomic uint32_t futex;                   /* the other end's; advanced in place of a ring of FUTEX_DOORBELL */
};

/* Lane and ring 0 carry the client's bytes. */
struct shm_header {
    struct lane lanes[2];
};

_Static_assert(sizeof(struct shm_header) == 1024, "the layout is fixed by SHM_VERSION");

static inline size_t shm_channel_size(size_t ring_size)
{
    return SHM_HEADER_SIZE + 2 * ring_size;
}

enum { SHM_DOORBELLS = 64, IDS_A_LINE = 512, SHM_IDS = 64 * IDS_A_LINE, SHM_POSTS = 1 << 15 };
enum { FUTEX_DOORBELL = SHM_DOORBELLS - 1 };

/* Side 0 listened at the rendezvous. All of it is hints: a peer that lies here harms only its own connections. */
struct board {
    struct {
        _Alignas(64) _Atomic uint32_t doorbells_held; /* of the other side's, counting doorbell 0 */
        _Atomic uint32_t is_retired;
    } sides[2];

    /* For each doorbell of each side, a bitmap of the ids of the channels that have rung it, and which of its cache
     * lines have a mark. The order keeps low ids and low doorbells within a few pages. */
    struct {
        _Alignas(64) _Atomic uint64_t lines;
        _Atomic uint32_t is_readable; /* the doorbell holds a byte, or is about to */
    } summaries[SHM_DOORBELLS][2];
    _Atomic uint64_t marks[SHM_IDS / IDS_A_LINE][SHM_DOORBELLS][2][IDS_A_LINE / 64];

    /* The connections that wait to be claimed. Each post has a bit for each side and role. */
    _Atomic uint8_t posts[SHM_POSTS / 2];
};

static inline _Atomic uint8_t *board_post(struct board *board, uint64_t key)
{
    return &board->posts[key % SHM_POSTS / 2];
}

static inline uint8_t board_post_bit(uint64_t key, unsigned side, bool is_client)
{
    return (uint8_t)(1U << (key % 2 * 4 + side * 2 + is_client));
}

#endif
