/* An event is recorded behind a launch, and only the watcher queries it: a query from one of the program's own
 * threads, or any wait for a whole context, would spoil a graph that is being captured.
 *
 * The queue holds about as many launches as ended in the last few milliseconds. That needs no estimate of a
 * kernel's length, and after a pause it starts from two.
 */
#include "flight.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "pools.h"
#include "share.h"
#include "system.h"

#define QUEUE_IN_TURN (10 * MS)
#define QUEUE_WHEN_LENT (30 * MS)
#define LONG_KERNEL (25 * MS)
#define STALL (500 * MS)
#define LINGER (100 * MS)
#define POOL_CHECK (100 * MS)
enum { MOST_IN_TURN = 512, MOST_WHEN_LENT = 32768, LONGEST_STRIDE = 64, STREAMS = 16, NO_TIMING = 2 };

struct mark {
    CUevent event;
    CUcontext context;
    CUstream stream;
    unsigned launches;
    STAILQ_ENTRY(mark) link;
};
STAILQ_HEAD(marks, mark);

_Atomic uint32_t flight_landings, flight_stride = 1;

static _Atomic uint32_t window = 2, wakings;
static _Atomic uint32_t queued[251]; /* by stream; two that collide count as one */
static _Atomic uint64_t landed_at, last_gap;
static _Atomic bool watching, asleep, exiting;
static double recent; /* launches that have ended lately */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* never held in the driver */
static struct marks recorded = STAILQ_HEAD_INITIALIZER(recorded), spare = STAILQ_HEAD_INITIALIZER(spare);
static uint64_t counted_to;

static pthread_mutex_t querying = PTHREAD_MUTEX_INITIALIZER; /* taken before `lock` */
static struct marks watched = STAILQ_HEAD_INITIALIZER(watched);

static void forked(void) {
    lock = querying = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    STAILQ_INIT(&recorded);
    STAILQ_INIT(&spare);
    STAILQ_INIT(&watched);
    memset(queued, 0, sizeof queued);
    watching = asleep = false;
}

__attribute__((constructor)) static void loaded(void) { pthread_atfork(NULL, NULL, forked); }

static _Atomic uint32_t *queued_on(CUstream stream) { return &queued[(uintptr_t)stream % COUNT(queued)]; }

/* A kernel may be waiting for a later launch. So an empty stream always takes one, and the limit grows for
 * as long as nothing ends. */
bool flight_full(CUstream stream) {
    if (own->in_flight < window || !*queued_on(stream) || exiting) return false;
    uint64_t stalls = excess(now_ns(), landed_at) / greater(STALL, 2 * last_gap);
    return own->in_flight >= window + stalls * lesser(stalls, 8);
}

static void land(unsigned launches, uint64_t now) {
    pthread_mutex_lock(&lock);
    if (own->in_flight) own->busy_ns += excess(now, counted_to);
    counted_to = greater(now, counted_to);
    bool drained = (own->in_flight -= launches) == 0;
    pthread_mutex_unlock(&lock);
    if (!launches) return;
    if (drained && control->gate == WAIT) daemon_ring();
    if (own->waiting) wake_on(&flight_landings);
}

static void recycle(struct marks *marks) {
    pthread_mutex_lock(&lock);
    STAILQ_CONCAT(&spare, marks);
    pthread_mutex_unlock(&lock);
}

/* A stream's events end in order, so only the oldest of each is worth a query. */
static unsigned collect(void) {
    struct marks done = STAILQ_HEAD_INITIALIZER(done), left = STAILQ_HEAD_INITIALIZER(left);
    CUstream busy[STREAMS];
    CUcontext current = NULL;
    unsigned launches = 0, streams = 0;
    pthread_mutex_lock(&lock);
    STAILQ_CONCAT(&watched, &recorded);
    pthread_mutex_unlock(&lock);
    for (struct mark *mark; (mark = STAILQ_FIRST(&watched));) {
        STAILQ_REMOVE_HEAD(&watched, link);
        bool running = false;
        for (unsigned index = 0; index < streams; index++) running |= busy[index] == mark->stream;
        if (!running) {
            if (mark->context != current) DRIVER(cuCtxSetCurrent)(current = mark->context);
            running = DRIVER(cuEventQuery)(mark->event) == NOT_READY;
            if (running && streams < STREAMS) busy[streams++] = mark->stream;
        }
        if (!running) {
            launches += mark->launches;
            --*queued_on(mark->stream);
        }
        STAILQ_INSERT_TAIL(running ? &left : &done, mark, link);
    }
    STAILQ_CONCAT(&watched, &left);
    recycle(&done);
    return launches;
}

static void resize(unsigned landed, uint64_t elapsed, uint64_t now) {
    bool lent = share_gate() == LENT;
    uint64_t span = lent ? QUEUE_WHEN_LENT : QUEUE_IN_TURN;
    recent = recent * span / (span + elapsed) + landed;
    if (landed) {
        last_gap = excess(now, landed_at);
        landed_at = now;
    }
    unsigned least = !lent && last_gap > LONG_KERNEL ? 1 : 2;
    window = greater(least, lesser(recent, lent ? MOST_WHEN_LENT : MOST_IN_TURN));
    flight_stride = greater(1, lesser(window / 8, LONGEST_STRIDE));
}

static uint64_t poll_interval(void) {
    enum gate gate = share_gate();
    if (!own->in_flight || (gate == LENT && !own->waiting)) return MS;
    return gate == WAIT ? 50 * US : 200 * US;
}

static void doze(bool has_pools) {
    uint32_t seen = wakings;
    asleep = true;
    if (!own->in_flight) wait_on(&wakings, seen, has_pools ? POOL_CHECK : SECOND);
    asleep = false;
}

static void *watch(void *unused) {
    (void)unused;
    driver_relax();
    bool has_pools = false;
    for (uint64_t before = now_ns(), pools_at = 0;;) {
        pthread_mutex_lock(&querying);
        if (exiting) break;
        unsigned landed = collect();
        uint64_t now = now_ns();
        if (!has_pools || now - pools_at >= POOL_CHECK) {
            has_pools = pools_refresh();
            pools_at = now;
        }
        pthread_mutex_unlock(&querying);
        own->seen_ns = now;
        resize(landed, now - before, now);
        land(landed, now);
        before = now;
        /* Time spent waiting for a turn says nothing of the kernels, and leaves the window as it is. */
        if (!own->in_flight && ((own->waiting && share_gate() == WAIT) || excess(now, landed_at) > LINGER)) {
            if (!own->waiting) {
                recent = 0;
                resize(0, 0, now);
            }
            doze(has_pools);
            before = now_ns();
        } else {
            sleep_ns(poll_interval());
        }
    }
    pthread_mutex_unlock(&querying);
    return NULL;
}

/* Runs before the driver's own clean-up, which was registered earlier. The lock may never come free: its
 * holder can be in the driver behind a kernel that does not end. */
static void at_exit(void) {
    exiting = true;
    if (!pthread_mutex_timedlock(&querying, &(struct timespec){time(NULL) + 2, 0})) pthread_mutex_unlock(&querying);
}

static void start_watcher(void) {
    pthread_t thread;
    sigset_t all, before;
    driver_prepare();
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before); /* signals are the program's */
    if (pthread_create(&thread, NULL, watch, NULL)) {
        watching = false;
    } else {
        pthread_detach(thread);
        atexit(at_exit);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void flight_watch(void) {
    if (!own) return;
    if (!watching && !atomic_exchange(&watching, true)) start_watcher();
    if (asleep && atomic_exchange(&asleep, false)) wake_on(&wakings);
}

void flight_begin(CUstream stream, unsigned launches) {
    ++*queued_on(stream);
    pthread_mutex_lock(&lock);
    if (!own->in_flight) own->seen_ns = landed_at = counted_to = now_ns();
    own->in_flight += launches;
    pthread_mutex_unlock(&lock);
    flight_watch();
}

static struct mark *mark_for(CUcontext context) {
    pthread_mutex_lock(&lock);
    struct mark *mark = STAILQ_FIRST(&spare);
    if (mark) STAILQ_REMOVE_HEAD(&spare, link);
    pthread_mutex_unlock(&lock);
    if (!mark && !(mark = calloc(1, sizeof *mark))) return NULL;
    if (mark->context == context) return mark;
    if (mark->context) DRIVER(cuEventDestroy_v2)(mark->event);
    mark->context = context;
    if (DRIVER(cuEventCreate)(&mark->event, NO_TIMING) == SUCCESS) return mark;
    free(mark);
    return NULL;
}

void flight_follow(bool launched, CUstream stream, unsigned launches) {
    CUcontext context = launched && watching && !exiting ? driver_context() : NULL;
    struct mark *mark = context ? mark_for(context) : NULL;
    bool follows = mark && DRIVER(cuEventRecord)(mark->event, stream) == SUCCESS;
    if (mark) {
        mark->stream = stream;
        mark->launches = launches;
        pthread_mutex_lock(&lock);
        STAILQ_INSERT_TAIL(follows ? &recorded : &spare, mark, link);
        pthread_mutex_unlock(&lock);
    }
    if (follows) return;
    --*queued_on(stream);
    land(launches, now_ns());
}

void flight_pause(void) { pthread_mutex_lock(&querying); }

static unsigned forget(struct marks *marks, CUcontext context) {
    struct marks kept = STAILQ_HEAD_INITIALIZER(kept);
    unsigned launches = 0;
    for (struct mark *mark; (mark = STAILQ_FIRST(marks));) {
        STAILQ_REMOVE_HEAD(marks, link);
        if (mark->context == context) {
            if (marks != &spare) --*queued_on(mark->stream);
            launches += mark->launches;
            free(mark);
        } else {
            STAILQ_INSERT_TAIL(&kept, mark, link);
        }
    }
    STAILQ_CONCAT(marks, &kept);
    return launches;
}

void flight_resume(CUcontext ended) {
    pthread_mutex_lock(&lock);
    unsigned launches = forget(&recorded, ended) + forget(&watched, ended);
    forget(&spare, ended);
    pthread_mutex_unlock(&lock);
    pthread_mutex_unlock(&querying);
    if (launches) land(launches, now_ns());
}
