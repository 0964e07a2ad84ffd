#include "gate.h"

#include "flight.h"
#include "share.h"
#include "system.h"

#define SIGN_OF_LIFE (50 * MS)

static _Atomic uint64_t followed; /* the number of the last launch that was */

static void wait_for_turn(CUstream stream) {
    for (bool rung = false;;) {
        uint32_t landings = flight_landings;
        own->seen_ns = now_ns();
        if (share_gate() == WAIT) {
            if (!rung) daemon_ring();
            rung = true;
            wait_on(&control->gate, WAIT, SIGN_OF_LIFE);
        } else if (flight_full(stream)) {
            rung = false;
            wait_on(&flight_landings, landings, SIGN_OF_LIFE);
        } else {
            return;
        }
    }
}

unsigned gate_enter(CUstream stream) {
    if (!own && !share_join()) return 0;
    uint64_t number = ++own->launches;
    if (control->policy == MEMORY_ONLY) return 0;
    enum gate gate = share_gate();
    if (gate == LENT && number - followed < flight_stride) return 0;
    if (driver_capturing(stream)) return 0; /* nothing runs until its graph is launched */

    unsigned launches = gate == LENT ? greater(1, lesser(excess(number, followed), flight_stride)) : 1;
    followed = number;
    bool waits = gate == WAIT || flight_full(stream);
    if (waits) {
        own->waiting++;
        wait_for_turn(stream);
    }
    flight_begin(stream, launches);
    if (waits) own->waiting--; /* only now, so that the daemon never sees us idle between the two */
    return launches;
}

CUresult gate_leave(CUresult result, CUstream stream, unsigned launches) {
    if (launches) flight_follow(result == SUCCESS, stream, launches);
    return result;
}
