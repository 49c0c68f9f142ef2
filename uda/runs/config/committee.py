"""The size at which each member of a run's committee sees an image."""

from uda.runs.config.groups import NetworkSettings
from uda.runs.config.settings import Settings

CENTRE_SHARE = 224 / 256


def sized_committee(settings: Settings) -> dict[str, NetworkSettings]:
    """`dataset.image_size` is the first member's, and that of any other that names none."""
    shared, members = settings.dataset.image_size, {}
    is_alone = sum(member.saved for member in settings.committee.values()) == 1
    for name, member in settings.committee.items():
        size = shared if member.crop == "whole" or is_alone else round(shared * CENTRE_SHARE)
        size = size if name == "backbone" else member.image_size or size
        members[name] = member.model_copy(update={"image_size": size})
    return members


def shared_size(settings: Settings) -> int:
    """The side of the square from which the saved members take their views."""
    sizes = (
        member.image_size or 0 for member in sized_committee(settings).values() if member.saved
    )
    return max(settings.dataset.image_size, *sizes)
