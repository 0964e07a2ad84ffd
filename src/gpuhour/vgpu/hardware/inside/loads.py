"""The workloads. Each sets itself up and returns its step, which queues work and returns a tensor."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

Step = Callable[[], Any]
DEVICE = "cuda"


def _random(*shape: int, dtype: Any = torch.float32) -> Any:
    return torch.randn(*shape, device=DEVICE, dtype=dtype)


def products(size: int, repeat: int) -> Step:
    """Products of zeros keep the card busy without reaching its power limit, so its clock holds still.

    A kernel that spins on the clock would not do: it also makes progress while it is switched out.
    """
    zeros, out = torch.zeros(size, size, device=DEVICE), torch.zeros(size, size, device=DEVICE)

    def step() -> Any:
        for _ in range(repeat):
            torch.mm(zeros, zeros, out=out)
        return out

    return step


def _replayed(step: Step) -> Step:
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        step()  # cuBLAS sets itself up for each stream, which it may not do during a capture
    with torch.cuda.graph(graph, stream=side):
        out = step()

    def replay(_owner_of_the_inputs: Step = step) -> Any:
        graph.replay()
        return out

    return replay


def replayed_products(size: int, repeat: int) -> Step:
    return _replayed(products(size, repeat))


def training() -> Step:
    """Two transformer layers, forward and backward. torch.optim would take seconds to import."""
    layers = [torch.nn.TransformerEncoderLayer(512, 8, batch_first=True, device=DEVICE) for _ in range(2)]
    model = torch.nn.Sequential(*layers)
    weights = list(model.parameters())
    batch, wanted = _random(32, 256, 512), _random(32, 256, 512)

    def step() -> Any:
        loss = functional.mse_loss(model(batch), wanted)
        gradients = torch.autograd.grad(loss, weights)
        with torch.no_grad():
            for weight, gradient in zip(weights, gradients, strict=True):
                weight.sub_(gradient, alpha=1e-3)
        return loss.detach()

    return step


def plain() -> Step:
    values = _random(512, 1024)
    return lambda: (values.sin() * 2 + values).softmax(1).sort(1).values.amax(0)


def copies() -> Step:
    values = _random(1 << 20)
    return lambda: values.clone().clone()


def cublas() -> Step:
    single, half = _random(1024, 1024), _random(1024, 1024, dtype=torch.float16)
    bias, batch = _random(1024, dtype=torch.float16), _random(16, 256, 256, dtype=torch.float16)
    return lambda: (
        single @ single + functional.linear(half, half, bias) + torch.bmm(batch, batch).view(1024, 1024)
    )


def cudnn() -> Step:
    """The backward pass is launched by a thread of PyTorch's own."""
    torch.backends.cudnn.deterministic = True
    images = _random(16, 32, 56, 56, dtype=torch.float16)
    filters = _random(64, 32, 3, 3, dtype=torch.float16).requires_grad_()
    slope = _random(16, 64, 56, 56, dtype=torch.float16)
    return lambda: torch.autograd.grad(functional.conv2d(images, filters, padding=1), filters, slope)[0]


def attention() -> Step:
    query, key, value = (_random(4, 8, 512, 64, dtype=torch.float16) for _ in range(3))
    return lambda: functional.scaled_dot_product_attention(query, key, value, is_causal=True)


def triton() -> Step:
    from gpuhour.vgpu.hardware.inside.doubling import BLOCK, double

    source, target = _random(64 * BLOCK), _random(64 * BLOCK)

    def step() -> Any:
        double[(64,)](source, target, BLOCK=BLOCK)
        return target

    return step


def graph() -> Step:
    values = _random(512, 512)
    return _replayed(lambda: (values @ values).tanh() + values)


_ALL = (products, replayed_products, training, plain, copies, cublas, cudnn, attention, triton, graph)
LOADS: dict[str, Callable[..., Step]] = {load.__name__: load for load in _ALL}
