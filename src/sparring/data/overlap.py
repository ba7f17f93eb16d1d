"""Counting the test images that are copies of training images."""

from collections import Counter

from sparring.data.source import Note
from sparring.report.text import counted

LEAK = "tested-on-training-data"


class Overlap:
    """Give it the stored bytes of every test image first. It keeps nothing of the others."""

    def __init__(self) -> None:
        self._unseen = Counter[int]()
        self._copies = 0

    def add_test(self, position: int, content: bytes) -> None:
        self._unseen[hash(content)] += 1

    def add_training(self, position: int, content: bytes) -> None:
        self._copies += self._unseen.pop(hash(content), 0)

    def notes(self) -> list[Note]:
        count, total = self._copies, self._copies + self._unseen.total()
        message = (
            f"{count:,} of {counted(total, 'test image')} {'is' if count == 1 else 'are'} also "
            "among the training images, so the figures are too good."
        )
        return [(LEAK, message)] if count else []
