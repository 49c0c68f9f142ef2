"""Batch norm over all devices, with whatever else each layer does left as it is."""

from lightning.pytorch.plugins import TorchSyncBatchNorm
from torch import nn

from uda.messages import log

PLAIN = nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d


class SynchronisedBackbone(TorchSyncBatchNorm):
    """Torch's converter, and Lightning's way back, drop the activation inside timm's batch norms.

    Heads are left alone, since every device gives them the whole batch.
    """

    def apply(self, model: nn.Module) -> nn.Module:
        from timm.layers import BatchNormAct2d, convert_sync_batchnorm

        self._swapped: list[tuple[nn.Module, str, nn.Module]] = []
        known = {cls.forward for cls in (*PLAIN, BatchNormAct2d)}
        for parent in list(getattr(model, "backbone", model).modules()):
            for name, layer in list(parent.named_children()):
                if isinstance(layer, PLAIN) and type(layer).forward in known:
                    setattr(parent, name, convert_sync_batchnorm(layer).train(layer.training))
                    self._swapped.append((parent, name, layer))
                elif isinstance(layer, PLAIN):
                    log.warning(f"{type(layer).__name__} has its own forward, so stays per device.")
        return model

    def revert(self, model: nn.Module) -> nn.Module:
        for parent, name, original in self._swapped:
            layer = getattr(parent, name)
            for key, tensor in (
                *layer.named_parameters("", False),
                *layer.named_buffers("", False),
            ):
                setattr(original, key, tensor)
            setattr(parent, name, original.train(layer.training))
        return model


def special_norms(model: nn.Module) -> int:
    """How many batch norms do more than normalise."""
    plain = {cls.forward for cls in (*PLAIN, nn.SyncBatchNorm)}
    norms = (layer for layer in model.modules() if isinstance(layer, (*PLAIN, nn.SyncBatchNorm)))
    return sum(type(layer).forward not in plain for layer in norms)
