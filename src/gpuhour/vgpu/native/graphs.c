/* Graphs. Those that allocate get their memory when they are uploaded or launched, so that is when it is checked. */
#include <stdlib.h>

#include "driver.h"
#include "gate.h"
#include "pools.h"
#include "records.h"
#include "system.h"

enum { ALLOCATION_NODE = 10, FREE_NODE = 11, UPLOAD = 2 };

typedef struct {
    Properties pool;
    char rest_of_pool[72];
    void *access;
    size_t access_count, bytes;
    CUdeviceptr address;
} Allocation;

typedef struct {
    uint64_t flags;
    CUstream upload_stream;
} Instantiation;

static _Atomic bool any_allocates;

/* The most that is live at once if the nodes run in the order of their making. The driver needs no less. */
static uint64_t peak_of(CUgraph graph) {
    size_t count = 0, made = 0;
    uint64_t live = 0, peak = 0;
    if (DRIVER(cuGraphGetNodes)(graph, NULL, &count) != SUCCESS || !count) return 0;
    CUgraphNode *nodes = calloc(count, sizeof *nodes);
    Allocation *all = calloc(count, sizeof *all);
    if (!nodes || !all || DRIVER(cuGraphGetNodes)(graph, nodes, &count) != SUCCESS) count = 0;
    for (size_t index = 0; index < count; index++) {
        int type = 0;
        CUdeviceptr freed;
        DRIVER(cuGraphNodeGetType)(nodes[index], &type);
        if (type == ALLOCATION_NODE && !DRIVER(cuGraphMemAllocNodeGetParams)(nodes[index], &all[made])) {
            if (!on_host(all[made].pool.location)) peak = greater(peak, live += all[made++].bytes);
        } else if (type == FREE_NODE && !DRIVER(cuGraphMemFreeNodeGetParams)(nodes[index], &freed)) {
            size_t match = made;
            while (match && all[match - 1].address != freed) match--;
            if (!match) continue;
            live -= all[match - 1].bytes;
            all[match - 1] = all[--made];
        }
    }
    free(nodes);
    free(all);
    return peak;
}

static CUresult note(CUresult result, const CUgraphExec *made, CUgraph graph) {
    if (result != SUCCESS) return result;
    int mode = driver_relax();
    uint64_t peak = peak_of(graph);
    driver_restore(mode);
    if (peak) {
        records_put((struct record){GRAPH, (uint64_t)*made, 1, peak});
        any_allocates = true;
    }
    return result;
}

static CUresult admit(CUgraphExec graph, CUstream stream) {
    struct record record;
    if (!any_allocates || !records_find(GRAPH, (uint64_t)graph, &record) || driver_capturing(stream)) return SUCCESS;
    return pools_admit_graph(graph, record.bytes, stream);
}

HOOK cuGraphInstantiate(CUgraphExec *out, CUgraph graph, CUgraphNode *bad, char *log, size_t size) {
    return note(DRIVER(cuGraphInstantiate)(out, graph, bad, log, size), out, graph);
}

HOOK cuGraphInstantiate_v2(CUgraphExec *out, CUgraph graph, CUgraphNode *bad, char *log, size_t size) {
    return note(DRIVER(cuGraphInstantiate_v2)(out, graph, bad, log, size), out, graph);
}

HOOK cuGraphInstantiateWithFlags(CUgraphExec *out, CUgraph graph, uint64_t flags) {
    return note(DRIVER(cuGraphInstantiateWithFlags)(out, graph, flags), out, graph);
}

HOOK cuGraphExecDestroy(CUgraphExec graph) {
    struct record record;
    if (any_allocates) records_take(GRAPH, (uint64_t)graph, 1, &record);
    return DRIVER(cuGraphExecDestroy)(graph);
}

HOOK cuGraphInstantiateWithParams(CUgraphExec *out, CUgraph graph, Instantiation *how);

/* The upload that it may ask for is ours to do, once the graph's size is known. */
static CUresult instantiate(CUgraphExec *out, CUgraph graph, Instantiation *how, bool per_thread) {
    if (!how) return DRIVER(cuGraphInstantiateWithParams)(out, graph, how);
    uint64_t flags = how->flags;
    CUstream stream = how->upload_stream;
    how->flags &= ~(uint64_t)UPLOAD;
    CUresult result = note(DRIVER(cuGraphInstantiateWithParams)(out, graph, how), out, graph);
    how->flags = flags;
    if (result != SUCCESS || !(flags & UPLOAD)) return result;
    if ((result = cuGraphUpload(*out, stream_of(stream, per_thread))) != SUCCESS) cuGraphExecDestroy(*out);
    return result;
}

HOOK cuGraphInstantiateWithParams(CUgraphExec *out, CUgraph graph, Instantiation *how) {
    return instantiate(out, graph, how, false);
}

HOOK cuGraphInstantiateWithParams_ptsz(CUgraphExec *out, CUgraph graph, Instantiation *how) {
    return instantiate(out, graph, how, true);
}

HOOK cuGraphUpload(CUgraphExec graph, CUstream stream) {
    CUresult refused = admit(graph, stream);
    return refused ? refused : DRIVER(cuGraphUpload)(graph, stream);
}

HOOK cuGraphUpload_ptsz(CUgraphExec graph, CUstream stream) { return cuGraphUpload(graph, stream_of(stream, true)); }

HOOK cuGraphLaunch(CUgraphExec graph, CUstream stream) {
    CUresult refused = admit(graph, stream);
    if (refused) return refused;
    unsigned launches = gate_enter(stream);
    return gate_leave(DRIVER(cuGraphLaunch)(graph, stream), stream, launches);
}

HOOK cuGraphLaunch_ptsz(CUgraphExec graph, CUstream stream) { return cuGraphLaunch(graph, stream_of(stream, true)); }
