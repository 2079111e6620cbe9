"""PyTorch training on a GPU, with its data already there: eager, compiled, or captured by hand.

Without a GPU the first two run on the CPU, so that `bench/gpu` can be rehearsed.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from engines import Pass, Task, Unsupported
from engines.pytorch import build, channels_first, count_parameters
from nets import Net

_WARM_UP_STEPS = 3


def _optimizer(net: Net, weights: list[Tensor], capturable: bool) -> torch.optim.Optimizer:
    if net.optimizer == "nesterov":
        return torch.optim.SGD(weights, 0.01, momentum=0.9, nesterov=True, fused=True)
    if net.optimizer == "adam":
        return torch.optim.Adam(weights, 0.001, fused=True, capturable=capturable)
    return torch.optim.Adadelta(weights, 1.0, foreach=True, capturable=capturable)


def _captured(step: Callable[[Tensor], None], batch: int) -> Callable[[Tensor], None]:
    """The whole step as one graph, from the gather to the update."""
    static_rows = torch.arange(batch, device="cuda")
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(_WARM_UP_STEPS):
            step(static_rows)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step(static_rows)

    def replay(rows: Tensor) -> None:
        static_rows.copy_(rows)
        graph.replay()

    return replay


def prepare(task: Task) -> Pass:
    net, by_hand = task.net, task.engine == "torch-gpu-graph"
    device = "cuda" if torch.cuda.is_available() else "cpu"
    if task.job != "train" or net.regression or (by_hand and device == "cpu"):
        raise Unsupported
    torch.backends.cudnn.benchmark = True
    model = build(net, with_head=False).to(device)
    x, y = torch.from_numpy(task.x).to(device), torch.from_numpy(task.y).to(device)
    y = y.long() if net.head == "softmax" else y
    criterion = {
        "softmax": functional.cross_entropy,
        "sigmoid": functional.binary_cross_entropy_with_logits,
    }[net.head]
    optimizer = _optimizer(net, list(model.parameters()), capturable=by_hand)

    def loss(batch: Tensor, targets: Tensor) -> Tensor:
        return criterion(model(channels_first(batch)), targets)

    function = loss
    if task.engine == "torch-gpu-compile":
        torch.compiler.reset()
        function = torch.compile(loss, mode="reduce-overhead", dynamic=False)

    def step(rows: Tensor) -> None:
        optimizer.zero_grad()
        function(x.index_select(0, rows), y.index_select(0, rows)).backward()
        optimizer.step()

    take_step = _captured(step, net.batch) if by_hand else step

    def epoch() -> None:
        for rows in torch.randperm(len(x), device=device).split(net.batch):
            take_step(rows)
        if device == "cuda":
            torch.cuda.synchronize()

    return Pass(epoch, count_parameters(model))
