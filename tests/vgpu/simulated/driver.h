/* libcuda.so.1 for a simulated machine. A process sees one device: the first card that is visible to it.
 *
 * `sim_cuX` implements the exported `cuX`. entries.py writes the exported function and its per-thread twin,
 * which hold the process's one lock around the call. Handles are never freed, so that using a destroyed
 * one, which could crash a real driver, is refused and goes in the books as a misuse. */
#pragma once
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>

#include "implemented.h"
#include "machine.h"

#define MIB (1ull << 20)
#define TRY(call)                                                                                            \
    do {                                                                                                     \
        CUresult failed_ = (call);                                                                           \
        if (failed_) return failed_;                                                                         \
    } while (0)
#define REQUIRE(condition)                                                                                   \
    do {                                                                                                     \
        if (!(condition)) return CUDA_ERROR_INVALID_VALUE;                                                   \
    } while (0)
#define EACH(item, list) for (__typeof__(list) item = (list); item; item = item->next)
#define NEW(type, ...)                                                                                       \
    ({                                                                                                       \
        type *new_ = malloc(sizeof(type));                                                                   \
        *new_ = (type){__VA_ARGS__};                                                                         \
        new_;                                                                                                \
    })

/* One life of a context. The primary context keeps its handle from one life to the next. */
struct life {
    int over;
    CUstream legacy;
    uint64_t blocking_mark; /* where the work of the streams that the legacy stream waits for ends */
};

struct CUctx_st {
    struct life *life; /* null while it is not active */
    unsigned retained;
};

struct capture {
    struct capture *next;
    CUgraph graph;
    CUstream origin;
    CUstreamCaptureMode mode;
    pthread_t thread;
    int blocking, invalidated, ended;
};

/* A process's work runs in the order it was queued, so a mark in its total says when a stream is done. */
struct CUstream_st {
    CUcontext context;
    struct life *life;
    int blocking, destroyed;
    uint64_t mark;
    struct capture *capture;
};

struct CUgraphNode_st {
    CUgraphNode next;
    CUgraphNodeType type;
    uint64_t ns, bytes;
    CUdeviceptr address;
};

struct CUgraph_st {
    CUgraphNode nodes;
    int destroyed;
};

/* process.c */
extern struct card *card;
extern __thread int per_thread;
CUresult enter(int per_thread_entry, int needs_init);
CUresult leave(CUresult result);
CUresult misuse(CUresult result);
CUresult take(int64_t bytes);
uint64_t queue_work(uint64_t ns);
int reached(uint64_t mark);
void wait_for(uint64_t mark);
void drain(void);
CUresult current(CUcontext *context);

/* streams.c */
CUresult use_stream(CUstream *stream);
CUresult unsafe_in_capture(void);
CUresult forbid_captures(struct life *life);
CUresult run(CUstream stream, uint64_t ns);

/* memory.c */
uint64_t round_up(uint64_t bytes, uint64_t unit);
CUdeviceptr new_address(uint64_t bytes);
CUresult allocate(uint64_t bytes, CUdeviceptr *address);
void free_all_of(struct life *life);

/* pools.c */
int free_pooled(CUdeviceptr address);
void release_pools(void);
CUresult reserve_for_graphs(uint64_t bytes);
void allocate_for_graph(CUdeviceptr address, uint64_t bytes);
int is_pooled(CUdeviceptr address);

/* graphs.c */
CUgraphNode add_node(CUgraph graph, struct CUgraphNode_st node);
