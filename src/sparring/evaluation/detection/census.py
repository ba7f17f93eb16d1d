"""A detector's results as counts and tables, which add up over batches and ranks."""

import base64
import json
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from sparring.core.model import Model
from sparring.evaluation.detection.sights import Sight
from sparring.parallel.ranks import Ranks
from sparring.report.detection_schema import BoxGoalName, BoxScores, Detection, ObjectClass
from sparring.tasks.detection.matching import NINETY, edge_errors
from sparring.tasks.detection.precision import Precision, Table, average_precision

CLEAN = "clean"
_TRUTH = "truth"
_PARTS = 10**6  # a sum of logarithms is kept as a whole number of these


@dataclass
class Census:
    """A view is one version of the images: clean, at an eps, or under a patch."""

    counts: Counter[str] = field(default_factory=Counter)  # under "boxes VIEW/what"
    tables: dict[str, str] = field(default_factory=dict)  # under "VIEW/index", as base64

    def add(
        self,
        view: str,
        index: int,
        sight: Sight,
        before: Sight | None = None,
        hidden: Tensor | None = None,
    ) -> None:
        """`before` is the same image with no attack. `hidden` objects do not count as lost."""
        matching, truth = sight.matching, sight.truth
        self._keep(view, index, sight.detections.as_table())
        counts = {"found": matching.found.sum(), "false_boxes": matching.false.sum()}
        counts["covered"] = (edge_errors(matching, truth) <= NINETY).sum()
        if before is None:
            self._keep(_TRUTH, index, truth[truth[:, 4] >= 0])
        else:
            harm, changes = sight.harm_since(before), sight.sigma_changes_since(before)
            harm = harm if hidden is None else harm.only(~hidden)
            counts |= {
                name: getattr(harm, name).sum() for name in ("vanished", "relabelled", "moved")
            }
            counts |= {"sigma_rose": (changes > 0).sum(), "sigma_sum": _PARTS * changes.sum()}
        self.counts.update({f"boxes {view}/{name}": int(count) for name, count in counts.items()})

    def gathered(self, ranks: Ranks) -> "Census":
        """Every rank's together."""
        whole = Census()
        for counts, tables in map(json.loads, ranks.gather(json.dumps([self.counts, self.tables]))):
            whole.counts.update(counts)
            whole.tables |= tables
        return whole

    def summary(
        self,
        model: Model,
        names: Sequence[str],
        min_score: float,
        goal: BoxGoalName | None = None,
        attacked: Sequence[str] = (),
        control: Sequence[str] = (),
    ) -> Detection:
        """`attacked` and `control` name views."""
        indices = sorted(
            int(key.partition("/")[2]) for key in self.tables if key.startswith(_TRUTH)
        )
        truths = [self._table(_TRUTH, index) for index in indices]
        objects = Counter(int(row[4]) for table in truths for row in table if not row[5])
        precisions = {
            view: average_precision(truths, [self._table(view, index) for index in indices])
            for view in (CLEAN, *attacked, *control)
        }
        variances = model.dense is not None and model.dense.variances
        scores = {view: self._scores(view, each, variances) for view, each in precisions.items()}
        return Detection(
            goal=goal,
            min_score=min_score,
            objects=objects.total(),
            clean=scores[CLEAN],
            attacked=[scores[view] for view in attacked],
            control=[scores[view] for view in control],
            classes=[
                ObjectClass(
                    label=label,
                    name=names[label],
                    objects=count,
                    ap50=[precisions[view].ap50_by_class[label] for view in (CLEAN, *attacked)],
                )
                for label, count in sorted(objects.items())
            ],
        )

    def _scores(self, view: str, precision: Precision, variances: bool) -> BoxScores:
        names = ["found", "false_boxes", "vanished", "relabelled", "moved"]
        names += ["covered"] * variances + ["sigma_rose"] * (variances and view != CLEAN)
        fields: dict[str, float | None] = {n: self.counts[f"boxes {view}/{n}"] for n in names}
        if "sigma_rose" in fields and (found := self.counts[f"boxes {CLEAN}/found"]):
            mean = self.counts[f"boxes {view}/sigma_sum"] / _PARTS / found
            fields["sigma_ratio"] = math.exp(min(mean, 700))
        fields |= {name: getattr(precision, name) for name in ("ap", "ap50", "ap75", "ap90")}
        return BoxScores.model_validate(fields)

    def _keep(self, view: str, index: int, table: Tensor) -> None:
        content = table.to("cpu", torch.float32).numpy().astype("<f4").tobytes()
        self.tables[f"{view}/{index}"] = base64.b64encode(content).decode()

    def _table(self, view: str, index: int) -> Table:
        return np.frombuffer(base64.b64decode(self.tables[f"{view}/{index}"]), "<f4").reshape(-1, 6)
