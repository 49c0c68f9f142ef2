"""A model as one file that stands alone: ONNX, a `torch.export` program, or a checkpoint."""

import importlib.util
import io
import json
import logging
import statistics
import timeit
import warnings
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import nn

from uda.data.images.decoding import FULL
from uda.errors import UdaError
from uda.inference.exported import Exported
from uda.inference.likeness import UNLIKE
from uda.inference.model import Model
from uda.inference.predictor import Images
from uda.networks.backbones.engines import quantised
from uda.networks.saved_model import SavedModel
from uda.storage.atomic import write_atomically


def check_exportable(path: Path, int8: bool = False) -> None:
    if int8 and path.suffix.lower() != ".onnx":
        raise UdaError(f"int8=true writes ONNX, so output={path} must end in .onnx.")
    if path.suffix.lower() not in (".onnx", ".pt2", ".ckpt"):
        raise UdaError(f"output={path} must end in .onnx, in .pt2 for torch.export, or in .ckpt.")
    if path.suffix.lower() == ".onnx" and not importlib.util.find_spec("onnxscript"):
        raise UdaError("ONNX export needs one more package: pip install onnxscript")


class Accepting(nn.Module):
    """Images → probabilities [b, K], and whether each is confident and like the model's own [b]."""

    def __init__(self, model: Model, int8: bool) -> None:
        super().__init__()
        if int8:
            raise UdaError("No audit has measured an int8 file. Leave out int8 or accept.")
        if not (rule := model.rule):
            raise UdaError(f"No audit has proved an accept rule for {model.file}. See `uda audit`.")
        if not model.strangeness:
            raise UdaError("This model cannot tell unlike images. Make it with estimate=true.")
        self.model, self.least = model, rule["min_confidence"] - 5e-7  # That is rounded.

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        model: Any = self.model
        probabilities = model.probabilities(features := model.backbone(images))
        is_like = model.strangeness(features) <= UNLIKE
        return probabilities, is_like & (probabilities.amax(dim=1) >= self.least)


def export(model: Model, path: str | Path, int8: bool = False, accept: bool = False) -> None:
    """`images` [batch, 3, size, size], normalised → `probabilities` [batch, K], and `accept`.

    `classes`, `preprocessing`, `decoding` and the `accept` rule travel as JSON, in ONNX's metadata
    or a program's extra files. A .ckpt is uda's own model, with every weight that it borrows.
    """
    check_exportable(path := Path(path), int8)
    module, rule = Accepting(model, int8) if accept else model, None if int8 else model.rule
    if path.suffix.lower() == ".ckpt":
        SavedModel(model.saved.stored | ({"accept": rule} if rule else {})).write(
            path, model.backbone
        )
        return
    size, device = model.preprocessing.size, next(model.parameters()).device
    example, shapes = (
        (torch.zeros(2, 3, size, size, device=device),),
        ({0: torch.export.Dim.DYNAMIC},),
    )
    metadata = {
        **({"accept": json.dumps(rule)} if rule else {}),
        **({"has_unknown": "true"} if model.has_unknown else {}),
        "classes": json.dumps(model.classes),
        "preprocessing": json.dumps(asdict(model.preprocessing)),
        "decoding": json.dumps(
            model.decoding.stored()
            | {f"{kind}_range": model.decoding.range_of(kind) for kind in FULL}
        ),
    }
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The exporters warn of their own internals.
        if path.suffix.lower() == ".pt2":
            program = torch.export.export(module.eval(), example, dynamic_shapes=shapes)
            _forget_the_source(program)
            # Through memory, because its writer aborts the process when the disk is full.
            torch.export.save(program, buffer := io.BytesIO(), extra_files=metadata)
            write_atomically(path, buffer.getbuffer())
            return
        graph = torch.onnx.export(
            module.eval(),
            example,
            input_names=["images"],
            output_names=["probabilities", "accept"][: 1 + accept],
            dynamic_shapes=({0: "batch"},),
            dynamo=True,
            verbose=False,
        )
    assert graph is not None
    proto = graph.model_proto
    for node in proto.graph.node:
        del node.metadata_props[:]  # Stack traces, with this machine's paths.
    if int8:
        del proto.graph.value_info[:]  # The quantiser infers shapes anew, and trips over these.
        proto = onnx.load_from_string(quantised(proto.SerializeToString()))
    onnx.helper.set_model_props(proto, metadata)  # In place of the quantiser's, which are not JSON.
    write_atomically(path, proto.SerializeToString())


def _forget_the_source(program: torch.export.ExportedProgram) -> None:
    """Its stack traces hold this machine's paths."""
    for module in program.graph_module.modules():
        for node in getattr(module, "graph", program.graph).nodes:
            node.meta.pop("stack_trace", None)


def seconds_an_image(path: Path, size: int) -> float:
    """The median time that the exported file takes for one image, on this machine's CPU."""
    import onnxruntime

    image = torch.zeros(1, 3, size, size)
    if path.suffix.lower() == ".pt2":
        call = partial(torch.export.load(io.BytesIO(path.read_bytes())).module(), image)
    else:
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        call = partial(session.run, None, {"images": image.numpy()})
    with torch.no_grad():
        return statistics.median(timeit.repeat(call, number=1, repeat=5))


def agreement(path: Path, images: Images) -> float:
    """The share of `images` to which the ONNX file gives the class that their model predicts."""
    ours, theirs = (
        np.concatenate([batch.probabilities.argmax(axis=1) for batch in score(images.samples())])
        for score in (Exported(path).scorer(images.total, None), images.score)
    )
    return float((ours == theirs).mean())
