/* libnvidia-ml.so.1 for a simulated machine. A device's handle is its card. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "machine.h"

enum {
    SUCCESS = 0,
    UNINITIALIZED = 1,
    INVALID_ARGUMENT = 2,
    NOT_FOUND = 6,
    INSUFFICIENT_SIZE = 7,
    DRIVER_NOT_LOADED = 9,
    TIMEOUT = 10,
    GPU_IS_LOST = 15,
    VERSION_MISMATCH = 25,
};
enum { MEMORY_V2 = 0x02000028, XID_EVENT = 8, SAMPLE_NS = 1000000000 };

struct memory {
    uint64_t total, free, used;
};
struct memory_v2 {
    unsigned version;
    uint64_t total, reserved, free, used;
};
struct process {
    unsigned pid;
    uint64_t bytes;
    unsigned gpu_instance, compute_instance;
};
struct sample {
    unsigned pid;
    uint64_t at_us;
    unsigned sm, memory, encoder, decoder;
};
struct rates {
    unsigned gpu, memory;
};
struct event {
    struct card *card;
    uint64_t type, data;
    unsigned gpu_instance, compute_instance;
};
struct event_set {
    unsigned count;
    struct card *card[CARDS];
    unsigned seen[CARDS];
};

static struct machine machine;
static char opened[4096];
static struct card *visible[CARDS];
static int users;

#define USABLE(card, out)                                                                                    \
    if (!users) return UNINITIALIZED;                                                                        \
    if (!(card) || !(out)) return INVALID_ARGUMENT;                                                          \
    if ((card)->lost) return GPU_IS_LOST

static unsigned look(void) { return machine_visible(&machine, getenv("NVIDIA_VISIBLE_DEVICES"), visible); }

static int copy(char *out, unsigned size, const char *text) {
    return (unsigned)snprintf(out, size, "%s", text) < size ? SUCCESS : INSUFFICIENT_SIZE;
}

/* One test process meets many machines, so each start looks at the variable again. */
int nvmlInitWithFlags(unsigned flags) {
    const char *path = getenv("SIMULATED_GPUS");
    if (!path || (strcmp(path, opened) && !machine_open(&machine, path))) return DRIVER_NOT_LOADED;
    copy(opened, sizeof opened, path);
    users++;
    return SUCCESS;
}

int nvmlInit_v2(void) { return nvmlInitWithFlags(0); }

int nvmlShutdown(void) { return users ? (users--, SUCCESS) : UNINITIALIZED; }

const char *nvmlErrorString(int error) { return error == GPU_IS_LOST ? "GPU is lost" : "Simulated error"; }

int nvmlSystemGetDriverVersion(char *out, unsigned size) { return copy(out, size, "simulated"); }

int nvmlDeviceGetCount_v2(unsigned *count) { return users ? (*count = look(), SUCCESS) : UNINITIALIZED; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, struct card **out) {
    struct card *card = users && index < look() ? visible[index] : NULL;
    USABLE(card, out);
    *out = card;
    return SUCCESS;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, struct card **out) {
    if (!users) return UNINITIALIZED;
    for (unsigned index = 0, count = look(); index < count; index++)
        if (!strcmp(visible[index]->uuid, uuid)) return nvmlDeviceGetHandleByIndex_v2(index, out);
    return NOT_FOUND;
}

int nvmlDeviceGetIndex(struct card *card, unsigned *out) {
    USABLE(card, out);
    for (unsigned index = 0, count = look(); index < count; index++)
        if (visible[index] == card) return *out = index, SUCCESS;
    return INVALID_ARGUMENT;
}

int nvmlDeviceGetMinorNumber(struct card *card, unsigned *out) {
    USABLE(card, out);
    *out = card - machine.file->card;
    return SUCCESS;
}

int nvmlDeviceGetName(struct card *card, char *out, unsigned size) {
    USABLE(card, out);
    return copy(out, size, card->name);
}

int nvmlDeviceGetUUID(struct card *card, char *out, unsigned size) {
    USABLE(card, out);
    return copy(out, size, card->uuid);
}

int nvmlDeviceGetMigMode(struct card *card, unsigned *current, unsigned *pending) {
    USABLE(card, current && pending);
    *current = *pending = card->mig;
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo(struct card *card, struct memory *out) {
    USABLE(card, out);
    card_enter(&machine, card, 1);
    *out = (struct memory){card->total_bytes, card->total_bytes - card->bytes, card->bytes};
    card_leave(card);
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo_v2(struct card *card, struct memory_v2 *out) {
    USABLE(card, out);
    if (out->version != MEMORY_V2) return VERSION_MISMATCH;
    struct memory plain = {0};
    int result = nvmlDeviceGetMemoryInfo(card, &plain);
    *out = (struct memory_v2){MEMORY_V2, plain.total, 0, plain.free, plain.used};
    return result;
}

int nvmlDeviceGetComputeRunningProcesses_v3(struct card *card, unsigned *count, struct process *out) {
    USABLE(card, count);
    unsigned room = out ? *count : 0, found = 0;
    card_enter(&machine, card, 1);
    EACH_BIT(index, card->living) {
        int pid = card_pid(&machine, card, index);
        if (pid < 0 || !card->tenant[index].bytes) continue;
        if (found < room) out[found] = (struct process){pid, card->tenant[index].bytes, -1, -1};
        found++;
    }
    card_leave(card);
    *count = found;
    return found > room ? INSUFFICIENT_SIZE : SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses_v2(struct card *card, unsigned *count, struct process *out) {
    return nvmlDeviceGetComputeRunningProcesses_v3(card, count, out);
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(struct card *card, unsigned *count, struct process *out) {
    USABLE(card, count);
    *count = 0;
    return SUCCESS;
}

/* One sample for each process that worked since `seen_us`, or in the last second if that is later. */
int nvmlDeviceGetProcessUtilization(struct card *card, struct sample *out, unsigned *count,
                                    uint64_t seen_us) {
    USABLE(card, count);
    struct timespec wall;
    clock_gettime(CLOCK_REALTIME, &wall);
    uint64_t now_us = wall.tv_sec * 1000000ull + wall.tv_nsec / 1000;
    if (seen_us >= now_us) return NOT_FOUND;
    uint64_t window = now_us - seen_us < SAMPLE_NS / 1000 ? (now_us - seen_us) * 1000 : SAMPLE_NS;
    unsigned room = out ? *count : 0, found = 0;
    card_enter(&machine, card, 1);
    EACH_BIT(index, card->living) {
        uint64_t busy = card_busy(card, index, card->at - window, card->at);
        int pid = card_pid(&machine, card, index);
        if (pid < 0 || !busy) continue;
        if (found < room) out[found] = (struct sample){pid, now_us, (busy * 100 + window / 2) / window};
        found++;
    }
    card_leave(card);
    *count = out ? found : TENANTS; /* like the driver, ask for room enough for any answer */
    return !found ? NOT_FOUND : found > room ? INSUFFICIENT_SIZE : SUCCESS;
}

int nvmlDeviceGetUtilizationRates(struct card *card, struct rates *out) {
    USABLE(card, out);
    uint64_t busy = 0;
    card_enter(&machine, card, 1);
    for (int index = 0; index < TENANTS; index++)
        busy += card_busy(card, index, card->at - SAMPLE_NS, card->at);
    card_leave(card);
    *out = (struct rates){(busy * 100 + SAMPLE_NS / 2) / SAMPLE_NS, 0};
    return SUCCESS;
}

int nvmlDeviceGetSupportedEventTypes(struct card *card, uint64_t *types) {
    USABLE(card, types);
    *types = XID_EVENT;
    return SUCCESS;
}

int nvmlEventSetCreate(struct event_set **set) { return *set = calloc(1, sizeof **set), SUCCESS; }

int nvmlEventSetFree(struct event_set *set) { return free(set), SUCCESS; }

int nvmlDeviceRegisterEvents(struct card *card, uint64_t types, struct event_set *set) {
    USABLE(card, set && set->count < CARDS);
    if (!(types & XID_EVENT)) return SUCCESS;
    set->card[set->count] = card;
    set->seen[set->count++] = card->xids;
    return SUCCESS;
}

int nvmlEventSetWait_v2(struct event_set *set, struct event *out, unsigned timeout_ms) {
    for (uint64_t deadline = now_ns() + timeout_ms * 1000000ull;; sleep_ns(10000000)) {
        for (unsigned index = 0; index < set->count; index++) {
            struct card *card = set->card[index];
            if (set->seen[index] == __atomic_load_n(&card->xids, __ATOMIC_ACQUIRE)) continue;
            set->seen[index]++;
            *out = (struct event){card, XID_EVENT, card->xid, -1, -1};
            return SUCCESS;
        }
        if (now_ns() >= deadline) return TIMEOUT;
    }
}
