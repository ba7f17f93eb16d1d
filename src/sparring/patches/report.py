"""A patch run with its evidence and its patches."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar

from pydantic import ConfigDict, Field

from sparring.patches import page
from sparring.patches.figures import patch_figures
from sparring.patches.files import as_pdf, from_png
from sparring.patches.record import PatchExample, Patching, PatchRow
from sparring.report.base import Report
from sparring.report.folder import refuse_links_out
from sparring.report.judging import Figure
from sparring.report.names import PATCH_FILES
from sparring.report.reading import blaming


class PatchReport(Patching, Report):
    """The fields of `report.json`, with the rows, the examples, and each patch's PNG by name."""

    record_type = Patching
    page: ClassVar = page
    model_config = ConfigDict(val_json_bytes="base64")  # as the patches travel between ranks

    rows: list[PatchRow] = Field(default_factory=list, exclude=True, repr=False)
    gallery: list[PatchExample] = Field(default_factory=list, exclude=True, repr=False)
    patches: dict[str, bytes] = Field(default_factory=dict, exclude=True, repr=False)

    def figures(self) -> Iterable[Figure]:
        return patch_figures(self, self.rows)

    def pointers(self, folder: Path) -> list[str]:
        return [
            f"Patch: {folder / name}, and to print, {Path(name).with_suffix('.pdf')}"
            for name in self.patches
        ]

    def _products(self) -> tuple[str, ...]:
        return PATCH_FILES

    def evidence_in(self, folder: Path) -> dict[str, Any]:
        evidence, patches = super().evidence_in(folder), {}
        for name in (result.file for result in self.results):
            with blaming(folder / name):
                refuse_links_out(folder, [name])
                patches[name] = (folder / name).read_bytes()
                from_png(patches[name])
        return evidence | {"patches": patches}

    def _evidence_files(self) -> dict[str, bytes | str | None]:
        pages = {
            name.removesuffix(".png") + ".pdf": as_pdf(png, self.settings.print_cm)
            for name, png in self.patches.items()
        }
        return {**self.patches, **pages, **super()._evidence_files()}

    def adds_up(self, rows: Sequence[PatchRow]) -> bool:
        stated = Counter[tuple[float, int, str]]()
        for result in self.results:
            for model, own in enumerate((result, *result.others)):
                stated[result.area, model, "fooled"] = own.success
                stated[result.area, model, "inconclusive"] = own.inconclusive
                stated[result.area, model, "held"] = own.samples - own.success - own.inconclusive
                stated[result.area, model, "left-out"] = self.tested - own.samples
        seen = Counter({result.area: result.detected or 0 for result in self.results})
        counted = Counter((row.area, row.model, row.status) for row in rows)
        return stated == counted and seen == Counter(row.area for row in rows if row.detected)
