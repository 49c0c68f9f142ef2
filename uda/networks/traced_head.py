"""A head as plain data, so that a model predicts without the code that defined it."""

import copy
import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.node import map_aggregate

from uda.errors import UdaError
from uda.networks.heads import Outputs

ARITHMETIC = {f.__name__: f for f in (operator.getitem, operator.add, operator.mul, operator.sub)}
CONSTANTS = {
    name: value
    for name, value in vars(torch).items()
    if isinstance(value, torch.dtype | torch.layout | torch.memory_format)
}


def trace(head: nn.Module, width: int) -> dict[str, Any]:
    """The core ATen operators that take features [b, width] to logits, and their weights."""
    logits = _Logits(copy.deepcopy(head)).to("cpu", torch.float32).eval().requires_grad_(False)
    shapes = ({0: torch.export.Dim.DYNAMIC},)
    program = torch.export.export(logits, (torch.ones(3, width),), dynamic_shapes=shapes)
    module = program.run_decompositions().module()
    weights, steps = {}, []
    for node in module.graph.nodes:
        if node.op == "placeholder":
            given = node.name
        elif node.op == "get_attr":
            weights[node.name] = operator.attrgetter(node.target)(module).detach().clone()
        elif node.op == "output":
            returned = node.all_input_nodes[0].name
        elif node.users:  # The rest only check shapes.
            arguments = map_aggregate((node.args, node.kwargs), _stored)
            steps.append((node.name, node.target.__name__, *_plain(arguments)))
    graph = {"input": given, "weights": weights, "steps": steps, "output": returned}
    Traced(graph)  # What cannot be read back is refused now.
    return graph


class Traced(nn.Module):
    """Features [b, width] → `Outputs`, by the steps that `trace` recorded."""

    def __init__(self, graph: Mapping[str, Any]) -> None:
        super().__init__()
        self.input, self.output = graph["input"], graph["output"]
        self.steps = [(name, _operator(called), *rest) for name, called, *rest in graph["steps"]]
        for name, weight in graph["weights"].items():
            self.register_buffer(name, weight)

    def forward(self, features: Tensor) -> Outputs:
        values = {**dict(self.named_buffers(remove_duplicate=False)), self.input: features}

        def restored(value: Any) -> Any:
            if not isinstance(value, str) or value[:1] not in "%@":
                return value
            if value[0] == "%":
                return values[value[1:]]
            return features.device if value == "@cpu" else CONSTANTS[value[1:]]

        for name, function, *arguments in self.steps:
            args, kwargs = map_aggregate(tuple(arguments), restored)  # type: ignore[misc]
            values[name] = function(*args, **kwargs)
        return Outputs(values[self.output], (features,))


class _Logits(nn.Module):
    def __init__(self, head: nn.Module) -> None:
        super().__init__()
        self.head = head

    def forward(self, features: Tensor) -> Tensor:
        return self.head(features).logits


def _stored(value: Any) -> Any:
    """An earlier step is written as %name, and one of torch's constants as @name."""
    if isinstance(value, torch.fx.Node):
        return f"%{value.name}"
    if isinstance(value, torch.dtype | torch.device | torch.layout | torch.memory_format):
        return f"@{str(value).removeprefix('torch.')}"
    return value


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def _operator(name: str) -> Any:
    """Core operators only compute, so a checkpoint cannot reach files or other code by them."""
    if name in ARITHMETIC:
        return ARITHMETIC[name]
    function = operator.attrgetter(name)(torch.ops.aten)
    if not {torch.Tag.core, torch.Tag.pointwise} & set(function.tags):
        raise UdaError(f"The head uses {name}, which is not a core operator of torch.")
    return function
