#include "gate.h"

#include "flight.h"
#include "share.h"
#include "system.h"

#define SIGN_OF_LIFE (50 * MS)

static _Atomic uint64_t followed; /* the number of the last launch that was */

static bool must_wait(uint32_t gate, uint64_t now) {
    return gate == WAIT ? daemon_alive(now) : gate != FREE && flight_full(now);
}

static void wait_for_turn(void) {
    bool rung = false;
    own->waiting++;
    for (;;) {
        uint32_t landings = flight_landings, gate = control->gate;
        uint64_t now = own->seen_ns = now_ns();
        if (!must_wait(gate, now)) break;
        if (gate == WAIT && !rung) daemon_ring();
        rung = gate == WAIT;
        wait_on(rung ? &control->gate : &flight_landings, rung ? WAIT : landings, SIGN_OF_LIFE);
    }
}

unsigned gate_enter(CUstream stream) {
    if (!own && !share_join()) return 0;
    uint32_t gate = control->gate;
    uint64_t number = ++own->launches;
    if (gate == FREE || control->policy == MEMORY_ONLY) return 0;
    if (gate == LENT && number - followed < flight_stride) return 0;

    uint64_t now = now_ns();
    if (gate == WAIT && !daemon_alive(now)) return 0;
    if (driver_capturing(stream)) return 0; /* nothing runs until its graph is launched */
    uint64_t launches = gate == LENT ? lesser(excess(number, followed), flight_stride) : 1;
    followed = number;
    bool waits = must_wait(gate, now);
    if (waits) wait_for_turn();
    flight_begin(launches = greater(launches, 1));
    if (waits) own->waiting--; /* only now, so that the daemon never sees us idle between the two */
    return launches;
}

CUresult gate_leave(CUresult result, CUstream stream, unsigned launches) {
    if (launches) flight_follow(result == SUCCESS, stream, launches);
    return result;
}
