#include "quota.h"

#include "share.h"
#include "system.h"

#define MEASURE_WAIT (500 * MS)
enum { TRIES = 3 };

static uint64_t total(bool living_only) {
    uint64_t sum = 0;
    for (unsigned index = 0; index < lesser(slots->taken, SLOTS); index++) {
        const struct slot *slot = &slots->slot[index];
        uint64_t bytes = slot->held;
        if (control->measured[index].token == slot->token) bytes += control->measured[index].unseen;
        if (bytes && (!living_only || share_slot_lives(index))) sum += bytes;
    }
    return sum;
}

void quota_force(uint64_t bytes) {
    if (!own || !bytes) return;
    own->changes++;
    own->held += bytes;
}

void quota_give(uint64_t bytes) { quota_force(-bytes); }

/* Claim first and count after: of two that race for the last bytes, at least one sees the other. */
bool quota_take(uint64_t bytes) {
    if (!bytes) return true;
    if (!share_join() || bytes > control->quota) return false;
    for (int tries = 1;; tries++) {
        quota_force(bytes);
        if (total(false) <= control->quota || total(true) <= control->quota) return true;
        quota_give(bytes);
        if (tries == TRIES) return false;
        sleep_ns(now_ns() % (200 * US)); /* both may have backed off */
    }
}

uint64_t quota_used(void) { return total(true); }

/* The daemon's answer bears the slot's token, so a new token asks for a new one. */
void quota_measure(void) {
    if (!share_join()) return;
    const _Atomic uint64_t *answered = &control->measured[own - slots->slot].token;
    uint64_t start = now_ns(), now = start;
    own->token++;
    own->wants_measure = ASKING;
    while (*answered != own->token && now - start < MEASURE_WAIT && daemon_alive(now)) {
        sleep_ns(2 * MS);
        now = now_ns();
    }
    own->wants_measure = ASKED;
}
