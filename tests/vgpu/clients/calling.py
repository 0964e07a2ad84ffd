"""NVIDIA's cuda-bindings, with errors raised."""

from cuda.bindings import driver as cu


class Failed(Exception):
    pass


def ok(returned):
    result, *values = returned
    if result:
        raise Failed(int(result))
    return values[0] if len(values) == 1 else values


def filled(struct, **fields):
    for name, value in fields.items():
        setattr(struct, name, value)
    return struct


def new_stream():
    return ok(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))


def launch(kernel, ns, stream=0):
    ok(cu.cuLaunchKernel(kernel, ns, 1, 1, 1, 1, 1, 0, stream, 0, 0))


def captured(record, mode=0, stream=None):
    """The graph of whatever `record(stream)` does."""
    stream = new_stream() if stream is None else stream
    ok(cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode(mode)))
    record(stream)
    return ok(cu.cuStreamEndCapture(stream))
