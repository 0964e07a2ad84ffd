#include "share.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "driver.h"
#include "system.h"

#define SILENCE SECOND

const struct control *control;
const struct slots *slots;
struct slot *_Atomic own;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int slots_file = -1, bell = -1;

static const char *folder(void) {
    const char *named = secure_getenv("XGPU_DIR");
    return named && *named ? named : "/run/xgpu";
}

static int open_in_folder(const char *name, int flags) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder(), name);
    return open(path, flags | O_CLOEXEC);
}

static void *map(const char *name, size_t size, int *keep) {
    int file = open_in_folder(name, keep ? O_RDWR : O_RDONLY);
    void *page = MAP_FAILED;
    if (file >= 0 && lseek(file, 0, SEEK_END) < (off_t)size)
        errno = ENODATA;
    else if (file >= 0)
        page = mmap(NULL, size, PROT_READ | (keep ? PROT_WRITE : 0), MAP_SHARED, file, 0);
    if (page == MAP_FAILED) complain("no GPU can be used, since %s/%s cannot be read (%m)", folder(), name);
    if (keep && page != MAP_FAILED)
        *keep = file;
    else if (file >= 0)
        close(file);
    return page == MAP_FAILED ? NULL : page;
}

/* A child has no lock, so it takes a slot of its own if it uses CUDA. It opens the files again too: a worker
 * often closes all that it inherits, and we would then lock and write to whatever got those numbers next. */
static void forked(void) {
    own = NULL;
    slots_file = bell = -1;
    lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

__attribute__((constructor)) static void loaded(void) { pthread_atfork(NULL, NULL, forked); }

static bool open_pages(void) {
    if (slots_file >= 0) return true;
    if (!control && !(control = map("control", sizeof *control, NULL))) return false;
    if (memcmp(control->magic, "xgpu", 4) || control->version != PAGES_VERSION) {
        complain("no GPU can be used, since %s/control is of another version. Restart the pod", folder());
        return false;
    }
    if (!(slots = map("slots", sizeof *slots, &slots_file))) return false;
    bell = open_in_folder("bell", O_RDWR | O_NONBLOCK); /* as a reader too, we never get SIGPIPE */
    return true;
}

/* A POSIX record lock ends with its process, however that ends, and no forked child keeps it. */
static struct flock lock_of(unsigned index) {
    off_t at = offsetof(struct slots, slot) + index * sizeof(struct slot);
    return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = at, .l_len = 1};
}

static bool take_slot(void) {
    struct slots *page = (struct slots *)slots;
    for (unsigned index = 0; !own && index < SLOTS; index++) {
        struct flock wanted = lock_of(index);
        if (fcntl(slots_file, F_SETLK, &wanted)) continue;
        struct slot *slot = &page->slot[index];
        memset(slot, 0, sizeof *slot);
        slot->token = now_ns() << 16 ^ getpid();
        slot->wants_measure = ASKED; /* some contexts, such as green ones, come through no hook */
        uint32_t taken = page->taken;
        while (taken <= index && !atomic_compare_exchange_weak(&page->taken, &taken, index + 1)) continue;
        own = slot;
    }
    if (!own) complain("%d processes of this container use the GPU already, which is the limit", SLOTS);
    return own;
}

static bool enter(bool joining) {
    int cancelling;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling);
    pthread_mutex_lock(&lock);
    bool entered = open_pages() && (!joining || take_slot());
    pthread_mutex_unlock(&lock);
    pthread_setcancelstate(cancelling, NULL);
    return entered;
}

bool share_open(void) { return enter(false); }

bool share_join(void) { return own || enter(true); }

bool share_slot_lives(unsigned index) {
    struct flock probe = lock_of(index);
    return &slots->slot[index] == own || fcntl(slots_file, F_GETLK, &probe) || probe.l_type != F_UNLCK;
}

bool daemon_alive(uint64_t now) {
    uint64_t beat = control->heartbeat;
    return beat && excess(now, beat) < SILENCE && excess(beat, now) < SILENCE;
}

enum gate share_gate(void) {
    enum gate gate = control->gate;
    return gate == LENT || daemon_alive(now_ns()) ? gate : LENT;
}

/* If it fails, the daemon looks by itself, only later. */
void daemon_ring(void) { syscall(SYS_write, bell, "", 1); }

HOOK cuInit(unsigned flags) { return share_join() ? DRIVER(cuInit)(flags) : NOT_INITIALIZED; }
