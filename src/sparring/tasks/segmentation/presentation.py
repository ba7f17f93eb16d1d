"""How reports speak of a segmenter."""

import colorsys
import heapq
from collections.abc import Sequence

from sparring.report.names import MASKS
from sparring.report.tables import Cell, Table
from sparring.report.text import counted, percent, percent_of_one, short_name
from sparring.tasks.presentation import DetailedPresentation, Metric, View
from sparring.tasks.segmentation.confusion import confusion_in, true_pixels

_CLASSES_SHOWN, _CHANGES_SHOWN = 30, 8
_ACCURACY = Metric("pixel_accuracy", "Pixel accuracy", "share")


def colour_of(label: int) -> bytes:
    """Hues a golden angle apart, in three shades."""
    rgb = colorsys.hls_to_rgb((0.58 + 0.382 * label) % 1, (0.7, 0.48, 0.3)[label % 3], 0.7)
    return bytes(round(255 * each) for each in rgb)


class PixelPresentation(DetailedPresentation):
    noun, right = "segmenter", "Some pixels right"
    metrics, leading = (Metric("miou", "mIoU", "share"), _ACCURACY), "miou"
    hub_task, has_class_metrics = "image-segmentation", True
    has_scenes, answers_file = True, f"{MASKS}/"
    picture_note = "Black pixels have no class."

    @property
    def rule(self) -> str:  # type: ignore[override]
        share = percent_of_one(self.facts["tolerance"])
        if (target := self.facts.get("target")) is not None:
            name, appears = f'"{self._name(target)}"', self.facts["goal"] == "appear"
            whose, lost = ("outside", "become it") if appears else ("of", "are lost")
            return (
                f"An image passes if any of its pixels {whose} {name} is right. It is broken once "
                f"more than {share} of those {lost}."
            )
        return (
            "An image passes if any of its pixels is right. It is broken once it loses more than "
            f"{share} of those."
        )

    def notes(self) -> Sequence[str]:
        stand_in = " With no masks, the answers with no attack stand in." * (not self.labelled)
        return [
            "A class's IoU is its right pixels over those that are labelled or answered as it, in "
            f"all the images together. mIoU is the mean over the classes that occur.{stand_in}"
        ]

    def damage(self, views: Sequence[View]) -> Table:
        clean = confusion_in(self.details.clean)
        attacked = {view.title: confusion_in(self.details.at(view)) for view in views[1:]}
        rises: dict[tuple[int, int], float] = {}
        for confusion in attacked.values():
            for pair, count in confusion.items():
                if pair[0] != pair[1] and count > clean.get(pair, 0):
                    rises[pair] = rises.get(pair, 0) + count - clean.get(pair, 0)
        lead = "The mistakes that gain the most pixels, each as a share of the true class."
        table, totals = Table("Mistake", "Which classes turn into which", lead), true_pixels(clean)
        for pair in heapq.nlargest(_CHANGES_SHOWN, rises, key=rises.__getitem__):
            cells = {
                title: percent(int(confusion.get(pair, 0)), totals[pair[0]])
                for title, confusion in {views[0].title: clean, **attacked}.items()
            }
            table.add(" as ".join(map(self._name, pair)), cells)
        return table

    def by_class(self, views: Sequence[View]) -> Table:
        totals, shown = true_pixels(confusion_in(self.details.clean)), self._shown()
        lead = f"The {len(shown)} commonest of {len(totals)}." * (len(shown) < len(totals))
        is_scored = self.labelled or len(views) > 1
        table = Table("Class", "IoU by class" if is_scored else "By class", lead)
        for label in shown:
            cells = {"Pixels": Cell(percent(totals[label], sum(totals.values())), "note")}
            for view in views if is_scored else ():
                iou = self.details.at(view).get(f"iou/{label}")
                cells[view.title] = Cell("n/a" if iou is None else percent_of_one(iou), "strong")
            table.add(self._name(label), cells)
        return table

    def class_metrics(self, view: View) -> dict[str, float | None]:
        labels, figures = true_pixels(confusion_in(self.details.clean)), self.details.at(view)
        return {self.facts["classes"][label]: figures.get(f"iou/{label}") for label in labels}

    def colours(self) -> list[tuple[str, str]]:
        return [(self._name(label), f"#{colour_of(label).hex()}") for label in self._shown()]

    def aim(self, target_name: str | None) -> str:
        target = self.facts.get("target")
        return "" if target is None else f'make "{self._name(target)}" {self.facts["goal"]}'

    def restriction(self, target_name: str | None) -> str:
        return f" and only tries to {aim}" if (aim := self.aim(target_name)) else ""

    def question(self) -> str:
        return f"{self.aim(None) or 'segment'}, with a tolerance of {self.facts['tolerance']:g}"

    def remark(self, view: View | None, broken: int) -> str:
        clean = confusion_in(self.details.clean)
        if view is None or not clean:
            return ""
        if (target := self.facts.get("target")) is not None:
            inside = self.facts["goal"] == "vanish"
            shares = []
            for confusion in (clean, confusion_in(self.details.at(view))):
                own = [(b, n) for (a, b), n in confusion.items() if (a == target) == inside]
                taken = sum(count for answer, count in own if answer == target)
                shares.append(percent(int(taken), int(sum(count for _, count in own))))
            whose = "its pixels that are found" if inside else "other pixels that are taken for it"
            return f"; the share of {whose} goes from {shares[0]} to {shares[1]}"
        right = sum(count for (truth, answer), count in clean.items() if truth == answer)
        before = percent(int(right), int(sum(clean.values())))
        return f"; its pixel accuracy goes from {before} to {_ACCURACY.text(view.metrics)}"

    def found(self) -> str:
        answers = {answer for _, answer in confusion_in(self.details.clean)}
        return "" if self.labelled else counted(len(answers), "class", "classes")

    def _shown(self) -> list[int]:
        totals = true_pixels(confusion_in(self.details.clean))
        return heapq.nlargest(_CLASSES_SHOWN, totals, key=totals.__getitem__)

    def _name(self, label: int) -> str:
        names = self.facts["classes"]
        return short_name(names[label], 40) if label < len(names) else "nothing"
