"""ONNX Runtime, on the graph that PyTorch exports."""

import io
import os

import onnxruntime
import torch

from engines import Pass, Task, Unsupported, pytorch


def prepare(task: Task) -> Pass:
    if task.job == "train" or task.bfloat16 or "ONEDNN_MAX_CPU_ISA" in os.environ:
        raise Unsupported("it only predicts, in float32, on the CPU's widest instructions")
    model = pytorch.build(task.net, with_head=True)
    batches = (
        pytorch.channels_first(torch.from_numpy(task.x)).contiguous().split(task.rows_per_call)
    )
    graph = io.BytesIO()
    torch.onnx.export(model, (batches[0],), graph, input_names=["x"], dynamo=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(graph.getvalue(), options)
    feeds = [{"x": batch.numpy()} for batch in batches]
    return Pass(
        lambda: [session.run(None, feed) for feed in feeds], pytorch.count_parameters(model)
    )
