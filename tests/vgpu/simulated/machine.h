/* A simulated machine: one file, mapped by every process that uses its cards. Times are CLOCK_MONOTONIC ns.
 *
 * A card divides its time evenly between the processes that have work queued, as the driver's time slicing
 * does. Nothing runs: whoever looks at a card first works out what it has done since the last look. */
#pragma once
#include <pthread.h>
#include <stdint.h>

enum { CARDS = 64, TENANTS = 64, SPANS = 1 << 16 };

/* A process on a card. It holds a record lock on its own bytes of the file, which is how its death shows. */
struct tenant {
    int32_t pid;
    uint64_t since;
    uint64_t submitted, done; /* ns of work */
    uint64_t bytes, peak_bytes, launches, misuses;
};

/* A stretch of time in which the same tenants had work. */
struct span {
    uint64_t from, to, tenants;
};

struct card {
    pthread_mutex_t lock;
    char uuid[48], name[96];
    uint64_t total_bytes, context_bytes, bytes, peak_bytes;
    uint32_t mig, lost, xid, xids, next_tenant;
    uint64_t at, reaped_at, spans;
    uint64_t living, working; /* a bit for each tenant */
    struct tenant tenant[TENANTS];
    struct span span[SPANS]; /* a ring */
};

struct file {
    uint32_t cards;
    struct card card[CARDS];
};

struct machine {
    int descriptor; /* never closed by a tenant, since that would drop its lock */
    struct file *file;
};

#define EACH_BIT(index, mask)                                                                                \
    for (uint64_t rest_ = (mask), index; rest_ && (index = __builtin_ctzll(rest_), 1); rest_ &= rest_ - 1)

uint64_t now_ns(void);
void sleep_ns(uint64_t ns);
int machine_open(struct machine *machine, const char *path);
/* The cards that a list such as NVIDIA_VISIBLE_DEVICES names. Returns how many. */
unsigned machine_visible(struct machine *machine, const char *list, struct card **cards);

/* Locks a card and brings it up to now. `exact` looks for dead tenants even if that was done a moment ago. */
void card_enter(struct machine *machine, struct card *card, int exact);
void card_leave(struct card *card);

/* These want the card entered. */
int card_join(struct machine *machine, struct card *card);
int card_pid(struct machine *machine, struct card *card, int tenant);
int card_take(struct card *card, int tenant, int64_t bytes);
uint64_t card_time_until(struct card *card, int tenant, uint64_t mark);
uint64_t card_busy(struct card *card, int tenant, uint64_t from, uint64_t to);
