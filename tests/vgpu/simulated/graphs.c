/* Graphs. Nodes run in the order they were added, and memory nodes take the card's memory at upload or
 * launch. */
#include "driver.h"

struct CUgraphExec_st {
    struct CUgraph_st graph;
    uint64_t flags;
};

CUgraphNode add_node(CUgraph graph, struct CUgraphNode_st node) {
    CUgraphNode *link = &graph->nodes;
    while (*link) link = &(*link)->next;
    return *link = NEW(struct CUgraphNode_st, NULL, node.type, node.ns, node.bytes, node.address);
}

static CUresult find_graph(CUgraph graph) {
    REQUIRE(graph);
    return graph->destroyed ? misuse(CUDA_ERROR_INVALID_VALUE) : CUDA_SUCCESS;
}

static CUresult add(CUgraphNode *added, CUgraph graph, struct CUgraphNode_st node) {
    TRY(find_graph(graph));
    *added = add_node(graph, node);
    return CUDA_SUCCESS;
}

CUresult sim_cuGraphCreate(CUgraph *graph, unsigned flags) {
    return *graph = NEW(struct CUgraph_st), CUDA_SUCCESS;
}

CUresult sim_cuGraphDestroy(CUgraph graph) {
    TRY(find_graph(graph));
    graph->destroyed = 1;
    return CUDA_SUCCESS;
}

CUresult sim_cuGraphAddKernelNode_v2(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                                     const CUDA_KERNEL_NODE_PARAMS *kernel) {
    uint64_t blocks = (uint64_t)kernel->gridDimX * kernel->gridDimY * kernel->gridDimZ;
    return add(node, graph, (struct CUgraphNode_st){.type = CU_GRAPH_NODE_TYPE_KERNEL, .ns = blocks});
}

CUresult sim_cuGraphAddMemAllocNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                                    CUDA_MEM_ALLOC_NODE_PARAMS *params) {
    params->dptr = new_address(params->bytesize);
    return add(node, graph,
               (struct CUgraphNode_st){
                   .type = CU_GRAPH_NODE_TYPE_MEM_ALLOC, .bytes = params->bytesize, .address = params->dptr});
}

CUresult sim_cuGraphAddMemFreeNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *after, size_t count,
                                   CUdeviceptr address) {
    return add(node, graph, (struct CUgraphNode_st){.type = CU_GRAPH_NODE_TYPE_MEM_FREE, .address = address});
}

CUresult sim_cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count) {
    size_t found = 0;
    TRY(find_graph(graph));
    EACH(node, graph->nodes) {
        if (nodes && found == *count) break;
        if (nodes) nodes[found] = node;
        found++;
    }
    *count = found;
    return CUDA_SUCCESS;
}

CUresult sim_cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type) {
    REQUIRE(node);
    *type = node->type;
    return CUDA_SUCCESS;
}

CUresult sim_cuGraphMemAllocNodeGetParams(CUgraphNode node, CUDA_MEM_ALLOC_NODE_PARAMS *params) {
    REQUIRE(node && node->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC);
    *params = (CUDA_MEM_ALLOC_NODE_PARAMS){
        .poolProps = {.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                      .location.type = CU_MEM_LOCATION_TYPE_DEVICE},
        .bytesize = node->bytes,
        .dptr = node->address,
    };
    return CUDA_SUCCESS;
}

CUresult sim_cuGraphMemFreeNodeGetParams(CUgraphNode node, CUdeviceptr *address) {
    REQUIRE(node && node->type == CU_GRAPH_NODE_TYPE_MEM_FREE);
    *address = node->address;
    return CUDA_SUCCESS;
}

CUresult sim_cuGraphInstantiateWithFlags(CUgraphExec *made, CUgraph graph, unsigned long long flags) {
    TRY(find_graph(graph));
    *made = NEW(struct CUgraphExec_st, .flags = flags);
    EACH(node, graph->nodes) add_node(&(*made)->graph, *node);
    return CUDA_SUCCESS;
}

CUresult sim_cuGraphInstantiate_v2(CUgraphExec *made, CUgraph graph, CUgraphNode *culprit, char *log,
                                   size_t size) {
    return sim_cuGraphInstantiateWithFlags(made, graph, 0);
}

CUresult sim_cuGraphInstantiateWithParams(CUgraphExec *made, CUgraph graph,
                                          CUDA_GRAPH_INSTANTIATE_PARAMS *params) {
    CUresult result = sim_cuGraphInstantiateWithFlags(made, graph, params->flags);
    if (!result && params->flags & CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD)
        result = sim_cuGraphUpload(*made, params->hUploadStream);
    params->result_out = result ? CUDA_GRAPH_INSTANTIATE_ERROR : CUDA_GRAPH_INSTANTIATE_SUCCESS;
    return result;
}

CUresult sim_cuGraphExecDestroy(CUgraphExec ready) { return sim_cuGraphDestroy((CUgraph)ready); }

/* The most that it holds at once, beyond what an earlier launch left allocated. */
static uint64_t peak_bytes(CUgraph graph) {
    uint64_t held = 0, peak = 0;
    EACH(node, graph->nodes) {
        if (!node->address || is_pooled(node->address)) continue;
        if ((held += node->bytes) > peak) peak = held;
        if (node->type != CU_GRAPH_NODE_TYPE_MEM_FREE) continue;
        EACH(other, graph->nodes)
            if (other->address == node->address) held -= other->bytes;
    }
    return peak;
}

CUresult sim_cuGraphUpload(CUgraphExec ready, CUstream stream) {
    TRY(find_graph((CUgraph)ready));
    TRY(use_stream(&stream));
    if (stream->capture) return stream->capture->invalidated = 1, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    return reserve_for_graphs(peak_bytes(&ready->graph));
}

CUresult sim_cuGraphLaunch(CUgraphExec ready, CUstream stream) {
    uint64_t ns = 0;
    TRY(sim_cuGraphUpload(ready, stream));
    EACH(node, ready->graph.nodes) {
        if (node->type != CU_GRAPH_NODE_TYPE_MEM_ALLOC || !is_pooled(node->address)) continue;
        REQUIRE(ready->flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
        free_pooled(node->address);
    }
    EACH(node, ready->graph.nodes) {
        if (node->type == CU_GRAPH_NODE_TYPE_MEM_ALLOC) allocate_for_graph(node->address, node->bytes);
        if (node->type == CU_GRAPH_NODE_TYPE_MEM_FREE) free_pooled(node->address);
        ns += node->ns;
    }
    return run(stream, ns);
}
