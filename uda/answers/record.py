"""answers.jsonl: every answer that a run and its predecessors were given. It only grows."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterable
from datetime import datetime, timedelta, timezone
from functools import cached_property
from pathlib import Path

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from uda.messages import log
from uda.storage.atomic import unwritable

PAGE = "page"
DEFAULT_PRECISION = 0.95


class Entry(BaseModel, frozen=True):
    """An `answer` to an `image`, which goes by the hash of its contents, or with none a skip.

    `random` says that an audit drew the image, `via` names the file or the page, and `run` is where
    it was given. An entry with no image `withdraws` others, or sets the audit's `precision`.
    """

    id: str = Field(default_factory=lambda: uuid.uuid4().hex[:16])
    time: AwareDatetime
    image: str | None = None
    answer: str | None = None
    random: bool = False
    via: str = PAGE
    run: str = ""
    withdraws: tuple[str, ...] = ()
    precision: float | None = None


class Record:
    def __init__(self, entries: Iterable[Entry] = ()) -> None:
        """An entry that comes twice, as through two predecessors, counts once."""
        distinct: dict[str, Entry] = {}
        for entry in entries:
            distinct.setdefault(entry.id, entry)
        self.entries = sorted(distinct.values(), key=lambda entry: entry.time)

    @classmethod
    def read(cls, file: Path) -> "Record":
        entries = []
        for number, line in enumerate(file.read_bytes().splitlines() if file.exists() else (), 1):
            try:
                entries.append(Entry.model_validate(json.loads(line)))
            except (ValidationError, ValueError):
                log.warning(f"{file}, line {number} is cut short or damaged, and is passed over.")
        return cls(entries)

    def write(self, file: Path) -> None:
        """Append what the file lacks. It is on the disk when this returns."""
        stored = file.read_bytes() if file.exists() else b""
        known = {line[: line.find(b",")] for line in stored.splitlines() if line.endswith(b"}")}
        lines = [_line(entry) for entry in self.entries if _opening(entry) not in known]
        if not lines:
            return
        try:
            with file.open("ab") as opened:  # A kill may have left half a line.
                opened.write(b"\n" * (stored[-1:] not in (b"", b"\n")) + b"".join(lines))
                opened.flush()
                os.fsync(opened.fileno())
        except OSError as error:
            raise unwritable(file, error) from error

    def plus(self, entries: Iterable[Entry]) -> "Record":
        return Record([*self.entries, *entries])

    def after_all(self, time: datetime | None = None) -> datetime:
        """`time`, or now, unless a clock that is behind would make a new entry an older one."""
        time = time or datetime.now(timezone.utc)
        return (
            max(time, self.entries[-1].time + timedelta(microseconds=1)) if self.entries else time
        )

    @cached_property
    def by_image(self) -> dict[str, list[Entry]]:
        """The entries that stand, the oldest first. To withdraw a withdrawal restores them."""
        withdrawn: set[str] = set()
        found: dict[str, list[Entry]] = {}
        for entry in reversed(self.entries):
            if entry.id not in withdrawn:
                withdrawn.update(entry.withdraws)
                if entry.image:
                    found.setdefault(entry.image, []).insert(0, entry)
        return found

    @cached_property
    def answers(self) -> dict[str, str]:
        """The newest answer to each image. A skip replaces none."""
        return {
            image: entry.answer
            for image, entries in self.by_image.items()
            for entry in entries
            if entry.answer
        }

    @cached_property
    def drawn(self) -> set[str]:
        """The images that an audit has asked about, answered or skipped."""
        return {image for image, own in self.by_image.items() if any(e.random for e in own)}

    @cached_property
    def to_teach(self) -> dict[str, str]:
        """The images that were asked or picked for teaching, with an empty answer for a skip."""
        return {
            image: self.answers[image] if any(entry.answer for entry in own) else ""
            for image, entries in self.by_image.items()
            if (own := [entry for entry in entries if not entry.random])
        }

    @cached_property
    def ever_given(self) -> set[tuple[str | None, str]]:
        """Each image with each answer that it has had, also one that no longer holds."""
        return {(entry.image, entry.answer or "") for entry in self.entries}

    def newest(self, image: str, answer: str) -> str:
        """An answer that has been corrected once does not come back from an old file."""
        is_old = answer and (image, answer) in self.ever_given
        return self.answers.get(image, answer) if is_old else answer

    @property
    def precision(self) -> float:
        asked = (entry.precision for entry in reversed(self.entries) if entry.precision)
        return next(asked, DEFAULT_PRECISION)


def id_of(*parts: object) -> str:
    """For an entry that is read from a file, which may be read again."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def changed_at(file: Path) -> datetime:
    return datetime.fromtimestamp(file.stat().st_mtime, timezone.utc)


def _line(entry: Entry) -> bytes:
    values = entry.model_dump(exclude_defaults=True) | {"time": entry.time.isoformat()}
    return json.dumps({"id": entry.id} | values).encode() + b"\n"


def _opening(entry: Entry) -> bytes:
    return json.dumps({"id": entry.id}).encode()[:-1]
