"""The values that some settings take, for code that checks them before torch is imported."""

from typing import Literal

Crop = Literal["random", "resized", "center", "whole"]
MemberCrop = Literal["center", "whole"]
Embedding = Literal["float32", "bf16", "float16", "int8"]
Selection = Literal["last", "source_validation_accuracy", "information_maximisation", "cluster_ami"]
