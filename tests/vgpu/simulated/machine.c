#include "machine.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

enum { REAP_EVERY_NS = 2000000 };

static uint64_t least(uint64_t a, uint64_t b) { return a < b ? a : b; }

uint64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
}

void sleep_ns(uint64_t ns) { nanosleep(&(struct timespec){ns / 1000000000, ns % 1000000000}, NULL); }

int machine_open(struct machine *machine, const char *path) {
    int descriptor = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    if (descriptor < 0) return 0;
    void *file = mmap(NULL, sizeof(struct file), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (file == MAP_FAILED) return close(descriptor), 0;
    madvise(file, sizeof(struct file), MADV_RANDOM); /* the file is nearly all holes */
    *machine = (struct machine){descriptor, file};
    return 1;
}

unsigned machine_visible(struct machine *machine, const char *list, struct card **cards) {
    char padded[2048], by_uuid[64], by_index[16];
    unsigned count = 0;
    snprintf(padded, sizeof padded, ",%s,", list ? list : "all");
    for (unsigned index = 0; index < machine->file->cards; index++) {
        snprintf(by_uuid, sizeof by_uuid, ",%s,", machine->file->card[index].uuid);
        snprintf(by_index, sizeof by_index, ",%u,", index);
        if (!strcmp(padded, ",all,") || strstr(padded, by_uuid) || strstr(padded, by_index))
            cards[count++] = &machine->file->card[index];
    }
    return count;
}

static struct flock lock_of(struct machine *machine, struct card *card, int tenant) {
    off_t start = (char *)&card->tenant[tenant] - (char *)machine->file;
    return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = start, .l_len = 1};
}

/* As the caller's PID namespace knows it, or -1 for a tenant that has ended. */
int card_pid(struct machine *machine, struct card *card, int tenant) {
    struct flock lock = lock_of(machine, card, tenant);
    fcntl(machine->descriptor, F_OFD_GETLK, &lock); /* unlike F_GETLK, it sees the caller's own lock */
    if (lock.l_type == F_UNLCK) return -1;
    return lock.l_pid > 0 ? lock.l_pid : card->tenant[tenant].pid;
}

static void write_span(struct card *card, uint64_t to) {
    struct span *last = &card->span[(card->spans - 1) % SPANS];
    if (card->spans && last->to == card->at && last->tenants == card->working) last->to = to;
    else card->span[card->spans++ % SPANS] = (struct span){card->at, to, card->working};
    card->at = to;
}

static void advance(struct card *card, uint64_t now) {
    while (card->working) {
        uint64_t sharing = __builtin_popcountll(card->working), step = (now - card->at) / sharing;
        if (!step) return;
        EACH_BIT(index, card->working)
            step = least(step, card->tenant[index].submitted - card->tenant[index].done);
        write_span(card, card->at + step * sharing);
        EACH_BIT(index, card->working) {
            struct tenant *tenant = &card->tenant[index];
            if ((tenant->done += step) == tenant->submitted) card->working &= ~(1ull << index);
        }
    }
    card->at = now;
}

static void reap(struct machine *machine, struct card *card) {
    uint64_t bytes = 0;
    EACH_BIT(index, card->living) {
        struct tenant *tenant = &card->tenant[index];
        if (card_pid(machine, card, index) < 0) {
            card->living &= ~(1ull << index);
            tenant->submitted = tenant->done;
            tenant->bytes = 0;
        }
        bytes += tenant->bytes;
    }
    card->working &= card->living;
    card->bytes = bytes;
}

void card_enter(struct machine *machine, struct card *card, int exact) {
    if (pthread_mutex_lock(&card->lock) == EOWNERDEAD) pthread_mutex_consistent(&card->lock);
    uint64_t now = now_ns();
    advance(card, now);
    if (exact || now - card->reaped_at > REAP_EVERY_NS) {
        reap(machine, card);
        card->reaped_at = now;
    }
}

void card_leave(struct card *card) { pthread_mutex_unlock(&card->lock); }

/* Places are taken in rotation, so that the dead stay in the books for as long as possible. */
int card_join(struct machine *machine, struct card *card) {
    for (int tried = 0; tried < TENANTS; tried++) {
        int index = card->next_tenant++ % TENANTS;
        struct flock lock = lock_of(machine, card, index);
        if (card->living >> index & 1 || fcntl(machine->descriptor, F_SETLK, &lock)) continue;
        card->tenant[index] = (struct tenant){.pid = getpid(), .since = card->at};
        card->living |= 1ull << index;
        return index;
    }
    return -1;
}

int card_take(struct card *card, int index, int64_t bytes) {
    struct tenant *tenant = &card->tenant[index];
    if (bytes > 0 && (uint64_t)bytes > card->total_bytes - card->bytes) return 0;
    if ((tenant->bytes += bytes) > tenant->peak_bytes) tenant->peak_bytes = tenant->bytes;
    if ((card->bytes += bytes) > card->peak_bytes) card->peak_bytes = card->bytes;
    return 1;
}

/* How long until a tenant has done `mark` ns of work, if nobody queues more and nobody dies. */
uint64_t card_time_until(struct card *card, int tenant, uint64_t mark) {
    uint64_t done = card->tenant[tenant].done, wait = 0;
    if (done >= mark) return 0;
    EACH_BIT(index, card->working)
        wait += least(mark - done, card->tenant[index].submitted - card->tenant[index].done);
    return wait;
}

uint64_t card_busy(struct card *card, int tenant, uint64_t from, uint64_t to) {
    uint64_t busy = 0;
    if (from < card->tenant[tenant].since) from = card->tenant[tenant].since;
    for (uint64_t back = 1; back <= least(card->spans, SPANS); back++) {
        struct span *span = &card->span[(card->spans - back) % SPANS];
        if (span->to <= from) break;
        uint64_t start = span->from > from ? span->from : from, end = least(span->to, to);
        if (end > start && span->tenants >> tenant & 1)
            busy += (end - start) / __builtin_popcountll(span->tenants);
    }
    return busy;
}
