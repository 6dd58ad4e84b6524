"""DeepCompile's scheduler overflows Python's stack on a long chain of operations."""

import os
import sys
import traceback

# The exit status is 1 where the defect is present and 0 where it is not, so any other error gives 2.
sys.excepthook = lambda *error: traceback.print_exception(*error, file=sys.__stderr__) or sys.exit(2)
os.environ["DS_ACCELERATOR"] = "cpu"

import torch
from deepspeed.compile import util
from deepspeed.compile.list_schedule import fast_free_schedule

# The scheduler only names these operators. Declaring them saves building the native op, which needs CUDA.
library = torch.library.Library("dc", "DEF")
for name in ("allgather_param", "wait_allgather", "release_param", "reduce_grad"):
    library.define(f"{name}(Tensor tensor, int graph, int parameter, int users=1) -> Tensor")
util.dc_handle = object()
dc = torch.ops.dc


def chain(length):
    graph = torch.fx.Graph()
    value, *shards = (graph.placeholder(f"input{index}") for index in range(length + 1))
    for index, shard in enumerate(shards):
        weight = graph.call_function(dc.allgather_param.default, (shard, 0, index))
        weight = graph.call_function(dc.wait_allgather.default, (weight, 0, index))
        value = graph.call_function(torch.mm, (value, weight))
        value = graph.call_function(dc.release_param.default, (value, 0, index, 1))
    graph.output((value,))
    for node in graph.nodes:
        node.meta.update(device_time=1.0, tensor_size=1024)
    return graph


for length in (400, 500):
    try:
        fast_free_schedule(chain(length), 2**30, 0, False)
        print(f"{length} layers: scheduled")
    except RecursionError:
        print(f"{length} layers: RecursionError")
        sys.exit(1)
