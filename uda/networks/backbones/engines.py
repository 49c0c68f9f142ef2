"""Faster ways than float32 to run a frozen backbone, and which of them suits a machine."""

import functools
import io
import logging
import platform
import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from uda.choices import Embedding
from uda.networks.backbones.streams import in_type, streamed, suits_streams

Engine = Callable[[Tensor], Tensor]

# Kernels, and so rounding, depend on the batch's size. With one size, an image's features do not
# depend on its company.
BF16_BATCH = 4


@functools.cache
def has_bf16() -> bool:
    """Torch's public test for these instructions is newer than the oldest release that we allow."""
    listing = Path("/proc/cpuinfo")
    return listing.exists() and bool({"avx512_bf16", "amx_bf16"} & set(listing.read_text().split()))


def native_embeddings(device: torch.device) -> list[Embedding]:
    """Those that are fast on this device, the preferred first. Only stored models have int8."""
    is_x86 = device.type == "cpu" and platform.machine().lower() in ("x86_64", "amd64")
    suited: dict[Embedding, bool] = {
        "float16": device.type == "cuda",
        "bf16": is_x86 and has_bf16(),
        "float32": True,
        "int8": is_x86,
    }
    return [name for name, is_suited in suited.items() if is_suited]


def build_engine(backbone: nn.Module, embedding: Embedding, example: Tensor) -> Engine:
    """Images [b, 3, h, w] like `example` → float32 features [b, d]."""
    if embedding in ("float32", "bf16") and suits_streams(backbone, example.device):
        return streamed(backbone, torch.bfloat16 if embedding == "bf16" else torch.float32)
    if embedding == "float16":
        return lambda images: _float16(backbone, images)
    return _bf16(backbone) if embedding == "bf16" else _int8(backbone, example[:1])


def quantised(model: bytes) -> bytes:
    """An ONNX model with int8 matrix products, scaled per channel.

    Weights keep to 7 bits, since with 8 the products saturate on processors without VNNI.
    """
    from onnxruntime.quantization import quantize_dynamic

    root, disabled = logging.getLogger(), logging.root.manager.disable
    handlers = root.handlers[:]
    with tempfile.TemporaryDirectory() as folder:
        full, small = Path(folder, "full.onnx"), Path(folder, "small.onnx")
        full.write_bytes(model)
        logging.disable(logging.WARNING)  # It advises through the root logger, and configures it.
        try:
            quantize_dynamic(full, small, ["MatMul"], per_channel=True, reduce_range=True)
        finally:
            logging.disable(disabled)
            root.handlers = handlers
        return small.read_bytes()


def _bf16(backbone: nn.Module) -> Engine:
    narrow = in_type(backbone, torch.bfloat16)

    def engine(images: Tensor) -> Tensor:
        padding = images[:1].expand(-len(images) % BF16_BATCH, -1, -1, -1)
        batches = torch.cat([images, padding]).bfloat16().split(BF16_BATCH)
        return torch.cat(list(map(narrow, batches)))[: len(images)].float()

    return engine


def _float16(backbone: nn.Module, images: Tensor) -> Tensor:
    with torch.autocast(images.device.type, torch.float16):
        features = backbone(images).float()
    return features if features.isfinite().all() else backbone(images)


def _int8(backbone: nn.Module, example: Tensor) -> Engine:
    """One image at a time, since activations are scaled over whatever passes together."""
    import onnxruntime

    graph: Any = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # Tracing takes a second or two, where the exporter that succeeds it takes many.
        torch.onnx.export(
            backbone, (example,), graph, input_names=["images"], dynamo=False, opset_version=20
        )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session = onnxruntime.InferenceSession(
        quantised(graph.getvalue()), options, ["CPUExecutionProvider"]
    )

    def one(image: Tensor) -> Tensor:
        return torch.from_numpy(session.run(None, {"images": image.contiguous().numpy()})[0])

    def engine(images: Tensor) -> Tensor:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return torch.cat(list(pool.map(one, images.cpu().split(1)))).to(images.device)

    return engine
