/* What the Python harness calls to set a machine up and to read its books. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "machine.h"

struct account {
    uint64_t bytes, peak_bytes, launches, queued_ns, misuses;
};

uint64_t books_size(void) { return sizeof(struct file); }

struct machine *books_open(const char *path) {
    struct machine *machine = malloc(sizeof *machine);
    return machine_open(machine, path) ? machine : (free(machine), NULL);
}

void books_close(struct machine *machine) {
    munmap(machine->file, sizeof(struct file));
    close(machine->descriptor);
    free(machine);
}

int books_add(struct machine *machine, const char *uuid, const char *name, uint64_t bytes,
              uint64_t context_bytes, int mig) {
    if (machine->file->cards == CARDS) return -1;
    struct card *card = &machine->file->card[machine->file->cards];
    pthread_mutexattr_t shared;
    pthread_mutexattr_init(&shared);
    pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&shared, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&card->lock, &shared);
    snprintf(card->uuid, sizeof card->uuid, "%s", uuid);
    snprintf(card->name, sizeof card->name, "%s", name);
    card->total_bytes = bytes;
    card->context_bytes = context_bytes;
    card->mig = mig;
    return __atomic_fetch_add(&machine->file->cards, 1, __ATOMIC_RELEASE);
}

void books_set_health(struct machine *machine, int index, int lost, int xid) {
    struct card *card = &machine->file->card[index];
    card->lost = lost;
    if (!xid) return;
    card->xid = xid;
    __atomic_fetch_add(&card->xids, 1, __ATOMIC_RELEASE);
}

void books_hold(struct machine *machine, int index) { card_enter(machine, &machine->file->card[index], 1); }

void books_release(struct machine *machine, int index) { card_leave(&machine->file->card[index]); }

/* In both of these, a `pid` of 0 means everyone. */
uint64_t books_busy(struct machine *machine, int index, int pid, uint64_t from, uint64_t to) {
    struct card *card = &machine->file->card[index];
    uint64_t busy = 0;
    card_enter(machine, card, 0);
    for (int tenant = 0; tenant < TENANTS; tenant++)
        if (card->tenant[tenant].pid && (!pid || card->tenant[tenant].pid == pid))
            busy += card_busy(card, tenant, from, to);
    card_leave(card);
    return busy;
}

void books_account(struct machine *machine, int index, int pid, struct account *sum) {
    struct card *card = &machine->file->card[index];
    card_enter(machine, card, 1);
    for (struct tenant *tenant = card->tenant; tenant < card->tenant + TENANTS; tenant++) {
        if (pid && tenant->pid != pid) continue;
        sum->bytes += tenant->bytes;
        sum->peak_bytes += tenant->peak_bytes;
        sum->launches += tenant->launches;
        sum->queued_ns += tenant->submitted - tenant->done;
        sum->misuses += tenant->misuses;
    }
    if (!pid) sum->peak_bytes = card->peak_bytes;
    card_leave(card);
}
