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

import numpy as np
import onnx
import torch

from uda.data.images.decoding import FULL
from uda.errors import UdaError
from uda.inference.model import Images, Model
from uda.networks.backbones.engines import quantised
from uda.storage.atomic import write_atomically


def check_exportable(path: Path, int8: bool = False) -> None:
    if int8 and path.suffix.lower() != ".onnx":
        raise UdaError(f"int8=true writes ONNX, so output={path} must end in .onnx.")
    if path.suffix.lower() not in (".onnx", ".pt2", ".ckpt"):
        raise UdaError(f"output={path} must end in .onnx, in .pt2 for torch.export, or in .ckpt.")
    if path.suffix.lower() == ".onnx" and not importlib.util.find_spec("onnxscript"):
        raise UdaError("ONNX export needs one more package: pip install onnxscript")


def export(model: Model, path: str | Path, int8: bool = False) -> None:
    """`images` [batch, 3, size, size], normalised → `probabilities` [batch, K].

    `classes`, `preprocessing` and `decoding` travel as JSON: in ONNX's metadata, or as a program's
    extra files. A .ckpt is uda's own model, with every weight that it borrows.
    """
    check_exportable(path := Path(path), int8)
    if path.suffix.lower() == ".ckpt":
        model.saved.write(path, model.backbone)
        return
    size, device = model.preprocessing.size, next(model.parameters()).device
    example, shapes = (
        (torch.zeros(2, 3, size, size, device=device),),
        ({0: torch.export.Dim.DYNAMIC},),
    )
    metadata = {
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
            program = torch.export.export(model.eval(), example, dynamic_shapes=shapes)
            _forget_the_source(program)
            # Through memory, because its writer aborts the process when the disk is full.
            torch.export.save(program, buffer := io.BytesIO(), extra_files=metadata)
            write_atomically(path, buffer.getbuffer())
            return
        graph = torch.onnx.export(
            model.eval(),
            example,
            input_names=["images"],
            output_names=["probabilities"],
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


def agreement(model: Model, path: Path, images: Images) -> float:
    """The share of `images` to which the ONNX file gives the class that `model` predicts."""
    import onnxruntime

    session, same = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]), 0
    sizes, batches = model.preprocessing, images.features(images.samples())
    predictions = (one for batch in batches for one in model.classify(*batch, 1))
    for prediction, sample in zip(predictions, images.samples(), strict=True):
        square = torch.from_numpy(np.array(sample.square(sizes.resize)))
        (probabilities,) = session.run(None, {"images": sizes(square[None]).contiguous().numpy()})
        same += model.classes[probabilities.argmax()] == prediction.prediction
    return same / images.total
