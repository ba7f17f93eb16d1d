"""What `verify` found."""

from collections.abc import Sequence

from pydantic import Field

from sparring.report.record import FORMAT, Record
from sparring.report.text import counted


class Verification(Record):
    """Each list holds plain sentences."""

    format: int = FORMAT
    kind: str = "verify"
    passed: bool = True  # whether nothing was found that does not match
    mismatches: list[str] = Field(default_factory=list)
    matches: list[str] = Field(default_factory=list)
    unchecked: list[str] = Field(default_factory=list)

    def note(self, holds: object, match: str, mismatch: str) -> None:
        (self.matches if holds else self.mismatches).append(match if holds else mismatch)
        vars(self)["passed"] = not self.mismatches

    def note_images(self, faulty: Sequence[int], match: str, fault: str) -> None:
        """`faulty` are positions in the data."""
        first = ", ".join(map(str, sorted(set(faulty))[:5]))
        self.note(
            not faulty, match, f"{fault}: {counted(len(set(faulty)), 'image')}, from index {first}."
        )
