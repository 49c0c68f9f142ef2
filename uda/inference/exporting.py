"""A model as one file that runs without uda: ONNX, or a `torch.export` program."""

import importlib.util
import json
import logging
import warnings
from dataclasses import asdict
from pathlib import Path

import torch

from uda.data.decoding import FULL
from uda.errors import UdaError
from uda.files import replacing, write_atomically
from uda.inference.prediction import Model


def check_exportable(path: Path) -> None:
    if path.suffix.lower() not in (".onnx", ".pt2"):
        raise UdaError(f"output={path} must end in .onnx, or in .pt2 for torch.export.")
    if path.suffix.lower() == ".onnx" and not importlib.util.find_spec("onnxscript"):
        raise UdaError("ONNX export needs more packages: pip install onnx onnxscript onnxruntime")


def export(model: Model, path: str | Path) -> None:
    """`images` [batch, 3, size, size], normalised → `probabilities` [batch, K].

    `classes`, `preprocessing` and `decoding` travel as JSON: in ONNX's metadata, or as a program's
    extra files.
    """
    check_exportable(path := Path(path))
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
            with replacing(path) as file:
                torch.export.save(program, file, extra_files=metadata)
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
    graph.model.metadata_props.update(metadata)
    write_atomically(path, graph.model_proto.SerializeToString())
