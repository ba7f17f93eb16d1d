"""Counting the test images that are copies of training images."""

from collections import Counter

from sparring.core.errors import Note
from sparring.report.gates import leak_warnings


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
        found = leak_warnings(self._copies, self._copies + self._unseen.total())
        return [(each.code, each.message) for each in found]
