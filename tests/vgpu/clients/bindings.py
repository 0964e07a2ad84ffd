"""A client that reaches the driver through NVIDIA's cuda-bindings. Each public method is a command."""

import ctypes
import json
import os
import sys
import threading
import time

from cuda.bindings import driver as cu

from tests.vgpu.clients import allocators
from tests.vgpu.clients.calling import Failed, captured, filled, launch, new_stream, ok

CHILD_LIFE = 120
BYTES_PER_NS = 1000


class Client:
    def __init__(self):
        self._undo = []
        self._resting = threading.Event()

    def init(self):
        ok(cu.cuInit(0))

    def start(self):
        self.init()
        self._enter(ok(cu.cuDevicePrimaryCtxRetain(0)))

    def _enter(self, context):
        self._context = context
        ok(cu.cuCtxSetCurrent(context))
        self._kernel = ok(cu.cuModuleGetFunction(ok(cu.cuModuleLoadData(b"empty")), b"kernel"))

    def begin_context(self, kind):
        self.init()
        self._enter(ok(cu.cuCtxCreate(None, 0, 0) if kind == "destroy" else cu.cuDevicePrimaryCtxRetain(0)))

    def end_context(self, how):
        end = {"reset": cu.cuDevicePrimaryCtxReset, "release": cu.cuDevicePrimaryCtxRelease}
        ok(cu.cuCtxDestroy(self._context) if how == "destroy" else end[how](0))

    def launch(self, ns):
        launch(self._kernel, ns)

    def synchronize(self):
        ok(cu.cuCtxSynchronize())

    def _step(self, how, ns):
        """What queues about `ns` more work."""
        kernel, own, other = self._kernel, new_stream(), new_stream()
        if how == "graphs":
            graph = captured(lambda stream: [launch(kernel, ns // 10, stream) for _ in range(10)])
            ready = ok(cu.cuGraphInstantiate(graph, 0))
            return lambda: ok(cu.cuGraphLaunch(ready, 0))
        sides = {f"{part}Dim{axis}": 1 for part in ("grid", "block") for axis in "XYZ"} | {"gridDimX": ns}
        config = filled(cu.CUlaunchConfig(), **sides, hStream=own)
        return {
            "kernels": lambda: launch(kernel, ns),
            "streams": lambda: [launch(kernel, ns // 2, stream) for stream in (own, other)],
            "extended": lambda: ok(cu.cuLaunchKernelEx(config, kernel, 0, 0)),
            "cooperative": lambda: ok(cu.cuLaunchCooperativeKernel(kernel, ns, 1, 1, 1, 1, 1, 0, own, 0)),
            "fills": lambda: ok(cu.cuMemsetD8Async(1, 0, ns * BYTES_PER_NS, own)),
            "copies": lambda: ok(cu.cuMemcpyDtoDAsync(1, 2, ns * BYTES_PER_NS, own)),
        }[how]

    def work(self, how, ns):
        """Keep the card busy from another thread, and return when that began."""
        step = self._step(how, ns)

        def loop():
            ok(cu.cuCtxSetCurrent(self._context))
            while not self._resting.is_set():
                step()

        self._resting.clear()
        self._worker = threading.Thread(target=loop, daemon=True)
        self._worker.start()
        return time.monotonic()

    def rest(self):
        self._resting.set()
        self._worker.join()

    def capture(self, mode, launches, stream="own"):
        """Capture slowly, behind work that is still running; launch the graph, and count its nodes."""
        stream = new_stream() if stream == "own" else 0

        def record(stream):
            address = ok(cu.cuMemAllocAsync(1 << 20, stream))
            for _ in range(launches):
                launch(self._kernel, 100_000, stream)
                time.sleep(0.001)
            ok(cu.cuMemFreeAsync(address, stream))

        launch(self._kernel, 5_000_000, stream)
        graph = captured(record, mode, stream)
        ok(cu.cuGraphLaunch(ok(cu.cuGraphInstantiate(graph, 0)), stream))
        ok(cu.cuStreamSynchronize(stream))
        return ok(cu.cuGraphGetNodes(graph))[1]

    def spoil_capture(self, how):
        """Returns the results of a forbidden call, and of ending the capture."""
        stream, event = ok(cu.cuStreamCreate(0)), ok(cu.cuEventCreate(0))
        ok(cu.cuStreamBeginCapture(stream, cu.CUstreamCaptureMode(0)))
        result = {
            "context": cu.cuCtxSynchronize,
            "stream": lambda: cu.cuStreamQuery(stream),
            "event": lambda: cu.cuEventQuery(event),
            "legacy": lambda: cu.cuEventRecord(event, 0),
            "allocation": lambda: cu.cuMemAlloc(1),
        }[how]()
        return [int(result[0]), int(cu.cuStreamEndCapture(stream)[0])]

    def allocate(self, how, size):
        self._undo.append(getattr(allocators, how)(size))

    def free(self):
        self._undo.pop()()

    def memory(self):
        """Free and total bytes, by each call that reports them."""
        return {"cuMemGetInfo": ok(cu.cuMemGetInfo()), "cuDeviceTotalMem": ok(cu.cuDeviceTotalMem(0))}

    def memory_by_halves(self):
        """With one pointer null, and then the other."""
        function, free, total = (
            ctypes.CDLL("libcuda.so.1").cuMemGetInfo_v2,
            ctypes.c_size_t(),
            ctypes.c_size_t(),
        )
        ok(
            [
                function(ctypes.byref(free), None)
                or function(None, ctypes.byref(total))
                or function(None, None)
            ]
        )
        return [free.value, total.value]

    def nvml(self):
        """Used, free and total bytes, by each version."""
        import pynvml

        pynvml.nvmlInit()
        card = pynvml.nvmlDeviceGetHandleByIndex(0)
        found = [pynvml.nvmlDeviceGetMemoryInfo(card, version) for version in (None, pynvml.nvmlMemory_v2)]
        return [[one.used, one.free, one.total] for one in found]

    def child(self, method, size):
        """Start a process that allocates and lives on. Returns CUDA's result there."""
        import multiprocessing

        context = multiprocessing.get_context(method)
        ours, theirs = context.Pipe()
        context.Process(target=_allocate_in_child, args=(theirs, size), daemon=True).start()
        theirs.close()
        return ours.recv()


def _allocate_in_child(pipe, size):
    os.close(sys.stdout.fileno())
    client = Client()
    pipe.send(_answer(client.start)[0] or _answer(client.allocate, "plain", size)[0])
    time.sleep(CHILD_LIFE)


def _answer(command, *arguments):
    try:
        return [0, command(*arguments)]
    except Failed as failure:
        return [failure.args[0], None]


def main():
    client = Client()
    for line in sys.stdin:
        command, *arguments = (int(word) if word.isdigit() else word for word in line.split())
        print(json.dumps(_answer(getattr(client, command), *arguments)), flush=True)


if __name__ == "__main__":
    main()
