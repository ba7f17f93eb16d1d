"""How reports speak of a detector."""

from collections.abc import Sequence

from sparring.report.names import BOXES
from sparring.report.tables import Cell, Cells, Table
from sparring.report.text import counted, percent, short_name
from sparring.tasks.detection.record import FALSE_SHOWN, Box, BoxScores, Detection, ObjectGroup
from sparring.tasks.presentation import Metric, Presentation, View

_AIMS = {
    "any": "make it lose an object",
    "vanish": "make an object vanish",
    "relabel": "change an object's class",
    "move": "move an object's box",
    "appear": "make a false box appear",
}
_SIZES = {"small": "to 32² pixels", "medium": "32² to 96²", "large": "from 96²"}
_CLASSES_SHOWN = 20
PRECISIONS = tuple(Metric(name, name.upper(), "unit") for name in ("ap50", "ap75", "ap90", "ap"))


class BoxPresentation(Presentation):
    noun, right = "detector", "An object found"
    rule = (
        "An image passes if one of its objects is found, or if it has none and gets no box. It is "
        "broken once the attacker succeeds anywhere in it."
    )
    metrics, leading = PRECISIONS, "ap50"
    hub_task, has_class_metrics = "object-detection", True
    has_scenes, answers_file, unit_row = True, BOXES, Box
    marks_note = (
        "A blue box is right and an orange one is false. A dashed red one marks an object that was "
        f"lost. Only the surest {FALSE_SHOWN} false boxes are drawn."
    )

    def __init__(self, labelled: bool, detection: Detection) -> None:
        super().__init__(labelled)
        self._detection, self._clean = detection, detection.clean
        self._has_sigmas = detection.clean.covered is not None
        self.picture_note = "A pale band along an edge is its 90% interval." * self._has_sigmas

    def columns(self, view: View) -> Cells:
        scores, objects = self._scores(view), self._detection.objects
        return {
            "Objects found": f"{scores.found:,} of {objects:,}",
            "False boxes": f"{scores.false_boxes:,}",
        }

    def notes(self) -> Sequence[str]:
        notes = [
            "AP is COCO's average precision: 1 is every object and no false box. AP50, AP75 and "
            "AP90 ask for an overlap (IoU) of 0.5, 0.75 and 0.9, and AP is the mean from 0.5 to "
            f"0.95. The counts are of boxes that score {self._detection.min_score:g} or more."
        ]
        if self.labelled and self._clean.covered is not None and self._clean.found:
            share = percent(self._clean.covered, self._clean.edges)
            notes.append(f"With no attack, {share} of found edges lie within their 90% intervals.")
        return notes

    def damage(self, views: Sequence[View]) -> Table:
        found, sigmas = self._clean.found, "This detector gives no sigmas."
        if self._has_sigmas:
            sigmas = (
                "Sigma is how unsure the detector says it is of an edge. A rise may give an attack "
                "away, but these attacks did not try to hide it."
            )
        lead = f"These are the {counted(found, 'object')} that it finds with no attack. {sigmas}"
        table = Table(title="What became of the objects", lead=lead)
        for view in views[1:]:
            own = self._scores(view)
            fates = {"Vanished": own.vanished, "Changed class": own.relabelled, "Moved": own.moved}
            cells = {name: f"{count:,}" for name, count in fates.items()}
            if self._has_sigmas:
                cells["Sigma rose on"] = percent(own.sigma_rose or 0, found)
                ratio = own.sigma_ratio
                cells["Sigma, over clean"] = "n/a" if ratio is None else f"x{ratio:.2f}"
            table.add(view.title, cells)
        return table

    def by_class(self, views: Sequence[View]) -> Table:
        classes, is_scored = self._detection.classes, self._clean.ap50 is not None
        shown = sorted(classes, key=lambda each: -each.objects)[:_CLASSES_SHOWN]
        lead = f"The {len(shown)} commonest of {len(classes)}." * (len(shown) < len(classes))
        table = Table("Class", "AP50 by class" if is_scored else "By class", lead)
        for each in shown if len(shown) > 1 or not is_scored else ():
            table.add(short_name(each.name, 80), _precisions(each, views if is_scored else ()))
        return table

    def class_metrics(self, view: View) -> dict[str, float | None]:
        place = 0 if view.level is None else view.level + 1
        return {each.name: each.ap50[place] for each in self._detection.classes}

    def by_size(self, views: Sequence[View]) -> Table:
        lead = "Sizes are COCO's, by the area of each box in the stored image."
        table = Table("Size", "AP50 by object size", lead)
        for each in self._detection.sizes:
            table.add(
                Cell(each.name.title(), note=_SIZES.get(each.name, "")), _precisions(each, views)
            )
        return table

    def aim(self, target_name: str | None) -> str:
        aim = _AIMS[self._detection.goal or "any"]
        joint = "to" if self._detection.goal == "relabel" else "as"
        return aim if target_name is None else f'{aim} {joint} "{short_name(target_name)}"'

    def patch_rule(self, target_name: str | None) -> str:
        uncovered = " that it does not cover" * (self._detection.goal != "appear")
        return f"The patch succeeds if it can {self.aim(target_name)}{uncovered}."

    def question(self) -> str:
        return f"{self._detection.goal}, from a score of {self._detection.min_score:g}"

    def restriction(self, target_name: str | None) -> str:
        return f" and only tries to {self.aim(target_name)}" * (self._detection.goal != "any")

    def remark(self, view: View | None, broken: int) -> str:
        if not self._detection.objects:
            return "; there are no objects in them, so an image is right while it gets no box"
        if view is None:
            return ""
        # AP ranks boxes, so it does not notice when all of them sink below the threshold together.
        before, after = self._clean.found, self._scores(view).found
        wins = f", and the attack succeeds in {counted(broken, 'image')}"
        is_narrow = self._detection.goal != "any"
        return f"; the objects that it finds go from {before:,} to {after:,}{wins * is_narrow}"

    def found(self) -> str:
        if self.labelled:
            return f"{self._clean.found:,} of {counted(self._detection.objects, 'object')}"
        return counted(self._clean.found, "object")

    def _scores(self, view: View) -> BoxScores:
        return self._detection.scores(view.level, view.is_control)


def _precisions(group: ObjectGroup, views: Sequence[View]) -> Cells:
    cells: dict[str, Cell | str] = {"Objects": f"{group.objects:,}"}
    for view in (own for own in views if not own.is_control):
        at = 0 if view.level is None else view.level + 1
        ap50, ap = group.ap50[at], group.ap[at] if group.ap else None
        note = "" if ap is None else f"AP {ap:.3f}"
        cells[view.title] = Cell("n/a" if ap50 is None else f"{ap50:.3f}", "strong", note)
    return cells
