"""What a model has learnt from, with its ancestors: the hashes of labelled images' contents."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from uda.data.domain import DIGEST_BYTES, Domain


class Lineage(NamedTuple):
    """`salt` fixes the audit's order. Unless it `is_whole`, some of what it learnt is not known."""

    source: frozenset[str] = frozenset()
    answers: frozenset[str] = frozenset()
    salt: str = ""
    is_whole: bool = True

    @property
    def images(self) -> frozenset[str]:
        return self.source | self.answers

    def after(
        self, source: Iterable[str], answers: Iterable[str], target: Iterable[str] = ()
    ) -> "Lineage":
        """An image that moves from the target to the source changes the order.

        Or an audit whose mistakes were moved would start again on the images that it had right.
        """
        own, salt = frozenset(source), self.salt
        if own:
            salt = hashlib.sha256("".join(sorted(own.difference(target))).encode()).hexdigest()[:16]
        return Lineage(self.source | own, self.answers.union(answers), salt, self.is_whole)

    def stored(self) -> dict[str, Any]:
        joined = {name: "".join(sorted(getattr(self, name))) for name in ("source", "answers")}
        return self._asdict() | joined

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "Lineage":
        source, answers = (frozenset(split_hashes(stored[name])) for name in ("source", "answers"))
        return cls(source, answers, stored["salt"], stored["is_whole"])


def contents_of(domain: Domain | None) -> list[str]:
    return [sample.content.hex() for sample in domain.samples] if domain else []


def split_hashes(joined: str) -> list[str]:
    size = 2 * DIGEST_BYTES
    return [joined[start : start + size] for start in range(0, len(joined), size)]
