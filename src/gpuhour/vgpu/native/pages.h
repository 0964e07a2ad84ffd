/* The two pages that a container shares with the daemon. ../pages.py is its twin. */
#pragma once
#include <stdatomic.h>
#include <stdint.h>

enum { PAGES_VERSION = 1, SLOTS = 256 };
enum { MEMORY_ONLY = 0 };
enum gate { WAIT, TURN, LENT };
enum { ASKING = 1, ASKED = 2 }; /* in `wants_measure` */

struct control {
    char magic[4];
    uint32_t version, policy, percent;
    uint64_t quota;
    _Atomic uint32_t gate;
    _Atomic uint64_t heartbeat;
    char spare[24];
    struct {
        _Atomic uint64_t token, unseen;
    } measured[SLOTS];
};

struct slot {
    _Atomic uint64_t token, held, changes, launches, busy_ns, seen_ns;
    _Atomic uint32_t waiting, in_flight, wants_measure;
    char spare[68];
};

struct slots {
    _Atomic uint32_t taken;
    char spare[60];
    struct slot slot[SLOTS];
};

_Static_assert(sizeof(struct control) == 64 + 16 * SLOTS, "the layout is fixed");
_Static_assert(sizeof(struct slots) == 64 + 128 * SLOTS, "the layout is fixed");
