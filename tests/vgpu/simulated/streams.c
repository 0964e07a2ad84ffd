/* Streams, events and capture. Capture is strict: a call that NVIDIA forbids fails and invalidates it. */
#include "driver.h"

struct CUevent_st {
    struct life *life;
    int destroyed;
    uint64_t mark;
    struct capture *capture;
};

static struct capture *captures;
static __thread CUstream own_stream;
static __thread CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static CUresult invalidate(struct capture *capture, CUresult result) {
    capture->invalidated = 1;
    return result;
}

CUresult unsafe_in_capture(void) {
    CUresult result = CUDA_SUCCESS;
    if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return result;
    EACH(capture, captures) {
        int forbids = pthread_equal(capture->thread, pthread_self())
                          ? capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED
                          : capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                                thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
        if (forbids) result = invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
    return result;
}

CUresult forbid_captures(struct life *life) {
    CUresult result = CUDA_SUCCESS;
    EACH(capture, captures)
        if (capture->origin->life == life)
            result = invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return result;
}

static CUresult find_stream(CUstream *stream) {
    CUcontext context;
    if ((uintptr_t)*stream > (uintptr_t)CU_STREAM_PER_THREAD) {
        if ((*stream)->destroyed || (*stream)->life->over) return misuse(CUDA_ERROR_INVALID_HANDLE);
    } else {
        TRY(current(&context));
        int own = *stream == CU_STREAM_PER_THREAD || (!*stream && per_thread);
        if (own && (!own_stream || own_stream->life != context->life))
            own_stream = NEW(struct CUstream_st, context, context->life, .blocking = 1);
        *stream = own ? own_stream : context->life->legacy;
    }
    if ((*stream)->capture && (*stream)->capture->ended) (*stream)->capture = NULL;
    return CUDA_SUCCESS;
}

/* The capture that the legacy stream would have to wait for. */
static struct capture *implied_capture(CUstream stream) {
    if (stream != stream->life->legacy) return NULL;
    EACH(capture, captures)
        if (capture->blocking && capture->origin->life == stream->life) return capture;
    return NULL;
}

/* Turns a handle into the stream that it means, if that may be used now. */
CUresult use_stream(CUstream *stream) {
    TRY(find_stream(stream));
    struct capture *implied = implied_capture(*stream), *own = (*stream)->capture;
    if (implied) return invalidate(implied, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
    return own && own->invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

static uint64_t end_of(CUstream stream) {
    return stream == stream->life->legacy ? stream->life->blocking_mark : stream->mark;
}

static void extend(CUstream stream, uint64_t mark) {
    if (mark > stream->mark) stream->mark = mark;
    if (stream->blocking && mark > stream->life->blocking_mark) stream->life->blocking_mark = mark;
}

CUresult run(CUstream stream, uint64_t ns) {
    TRY(use_stream(&stream));
    if (stream->capture) add_node(stream->capture->graph, (struct CUgraphNode_st){.ns = ns});
    else extend(stream, queue_work(ns));
    return CUDA_SUCCESS;
}

CUresult sim_cuStreamCreate(CUstream *stream, unsigned flags) {
    CUcontext context;
    TRY(current(&context));
    *stream = NEW(struct CUstream_st, context, context->life, .blocking = !(flags & CU_STREAM_NON_BLOCKING));
    return CUDA_SUCCESS;
}

CUresult sim_cuStreamCreateWithPriority(CUstream *stream, unsigned flags, int priority) {
    return sim_cuStreamCreate(stream, flags);
}

CUresult sim_cuStreamDestroy_v2(CUstream stream) {
    REQUIRE((uintptr_t)stream > (uintptr_t)CU_STREAM_PER_THREAD);
    TRY(find_stream(&stream));
    stream->destroyed = 1;
    return CUDA_SUCCESS;
}

CUresult sim_cuStreamGetCtx(CUstream stream, CUcontext *context) {
    TRY(find_stream(&stream));
    *context = stream->context;
    return CUDA_SUCCESS;
}

CUresult sim_cuStreamGetDevice(CUstream stream, CUdevice *device) {
    return *device = 0, find_stream(&stream);
}

static CUresult look_at_stream(CUstream *stream) {
    TRY(use_stream(stream));
    if ((*stream)->capture) return invalidate((*stream)->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return unsafe_in_capture();
}

CUresult sim_cuStreamQuery(CUstream stream) {
    TRY(look_at_stream(&stream));
    return reached(end_of(stream)) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult sim_cuStreamSynchronize(CUstream stream) {
    TRY(look_at_stream(&stream));
    wait_for(end_of(stream));
    release_pools();
    return CUDA_SUCCESS;
}

static CUresult find_event(CUevent event) {
    if (!event) return CUDA_ERROR_INVALID_HANDLE;
    return event->destroyed || event->life->over ? misuse(CUDA_ERROR_INVALID_HANDLE) : CUDA_SUCCESS;
}

CUresult sim_cuEventCreate(CUevent *event, unsigned flags) {
    CUcontext context;
    TRY(current(&context));
    *event = NEW(struct CUevent_st, context->life);
    return CUDA_SUCCESS;
}

CUresult sim_cuEventDestroy_v2(CUevent event) {
    TRY(find_event(event));
    event->destroyed = 1;
    return CUDA_SUCCESS;
}

CUresult sim_cuEventRecord(CUevent event, CUstream stream) {
    TRY(find_event(event));
    TRY(use_stream(&stream));
    if (event->life != stream->life) return CUDA_ERROR_INVALID_HANDLE;
    event->capture = stream->capture;
    event->mark = end_of(stream);
    return CUDA_SUCCESS;
}

CUresult sim_cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
    return sim_cuEventRecord(event, stream);
}

static CUresult look_at_event(CUevent event) {
    TRY(find_event(event));
    return event->capture ? invalidate(event->capture, CUDA_ERROR_CAPTURED_EVENT) : unsafe_in_capture();
}

CUresult sim_cuEventQuery(CUevent event) {
    TRY(look_at_event(event));
    return reached(event->mark) ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
}

CUresult sim_cuEventSynchronize(CUevent event) {
    TRY(look_at_event(event));
    wait_for(event->mark);
    release_pools();
    return CUDA_SUCCESS;
}

CUresult sim_cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags) {
    TRY(find_event(event));
    TRY(use_stream(&stream));
    if (stream->capture && stream->capture != event->capture)
        return invalidate(stream->capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    if (event->capture)
        stream->capture = event->capture; /* which is how a capture spreads to other streams */
    else extend(stream, event->mark);
    return CUDA_SUCCESS;
}

CUresult sim_cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    CUstreamCaptureMode before = thread_mode;
    thread_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}

CUresult sim_cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph, const CUgraphNode *after,
                                         const CUgraphEdgeData *edges, size_t count,
                                         CUstreamCaptureMode mode) {
    TRY(find_stream(&stream));
    if (stream == stream->life->legacy) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (stream->capture) return CUDA_ERROR_ILLEGAL_STATE;
    captures = stream->capture =
        NEW(struct capture, captures, graph, stream, mode, pthread_self(), stream->blocking);
    return CUDA_SUCCESS;
}

CUresult sim_cuStreamBeginCapture_v2(CUstream stream, CUstreamCaptureMode mode) {
    return sim_cuStreamBeginCaptureToGraph(stream, NEW(struct CUgraph_st), NULL, NULL, 0, mode);
}

CUresult sim_cuStreamBeginCapture(CUstream stream) {
    return sim_cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
}

CUresult sim_cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    TRY(find_stream(&stream));
    struct capture *capture = stream->capture, **link = &captures;
    if (!capture) return CUDA_ERROR_ILLEGAL_STATE;
    if (capture->origin != stream) return invalidate(capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
    if (capture->mode != CU_STREAM_CAPTURE_MODE_RELAXED && !pthread_equal(capture->thread, pthread_self()))
        return CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD;
    while (*link != capture) link = &(*link)->next;
    *link = capture->next;
    capture->ended = 1;
    if (graph) *graph = capture->invalidated ? NULL : capture->graph;
    return capture->invalidated ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
}

CUresult sim_cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    TRY(find_stream(&stream));
    if (implied_capture(stream)) return CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
    *status = !stream->capture               ? CU_STREAM_CAPTURE_STATUS_NONE
              : stream->capture->invalidated ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                             : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    return CUDA_SUCCESS;
}
