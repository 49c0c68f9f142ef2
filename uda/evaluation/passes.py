"""The one routine through which every whole-domain pass goes."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext

import torch
import torch.distributed as dist
from torch import Tensor, nn

from uda.data.batches.inputs import Features, Inputs
from uda.functional.distributed import gather_rows, world
from uda.networks.running import evaluation_mode, images_per_batch
from uda.progress import progress_bar

FEATURES_PER_BATCH = 1024
BATCHES_PER_COPY = 32  # A copy to the CPU waits for the GPU, which then waits for the next batch.

Precision = Callable[[], AbstractContextManager[object]]


def whole_domain_pass(
    module: nn.Module,
    compute: Callable[[Tensor], Sequence[Tensor]],
    inputs: Inputs,
    device: torch.device,
    precision: Precision = nullcontext,
) -> list[Tensor]:
    """Each output of `compute` for all n rows, in order: float32 [n, ...] on the CPU.

    `module` is in evaluation mode meanwhile. Every rank must call this: each computes a share,
    with rank 0's batch-norm statistics, and all get the same result.
    """
    rank, ranks = world()
    if ranks > 1:
        for buffer in module.buffers():
            if buffer.is_floating_point() and buffer.numel():
                dist.broadcast(buffer, src=0)
    count = len(inputs)
    size = FEATURES_PER_BATCH if isinstance(inputs, Features) else images_per_batch(device)
    results: list[Tensor] = []

    def outputs_from(start: int) -> list[Tensor]:
        rows = min(size * ranks, count - start)
        share = math.ceil(rows / ranks)
        # The last row is repeated to give all ranks equal shares, and dropped again below.
        own = [min(start + rank * share + row, count - 1) for row in range(share)]
        batch = inputs.finish(inputs.read(own).to(device, non_blocking=device.type == "cuda"))
        with precision():
            outputs = [output.float() for output in compute(batch)]
        bar.update(rows)
        return [gather_rows(output)[:rows] for output in outputs]

    bar, starts = progress_bar("Evaluating", count), range(0, count, size * ranks)
    # A compiled backbone would compile again for each batch size and precision of these passes.
    with evaluation_mode(module), torch.no_grad(), torch.compiler.set_stance("force_eager"), bar:
        for first in range(0, len(starts), BATCHES_PER_COPY):
            batches = list(map(outputs_from, starts[first : first + BATCHES_PER_COPY]))
            outputs = [torch.cat(parts) for parts in zip(*batches, strict=True)]
            results = results or [torch.empty(count, *output.shape[1:]) for output in outputs]
            for result, output in zip(results, outputs, strict=True):
                result[starts[first] :][: len(output)] = output
    return results
