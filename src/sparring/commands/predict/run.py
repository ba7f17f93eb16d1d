"""`sparring.predict`."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence

from sparring.attacks.meter import Meter
from sparring.attacks.oracle import Oracle
from sparring.commands.calls import command_line, with_keywords
from sparring.commands.facts import data_facts, input_warnings, model_facts, provenance
from sparring.commands.inputs import model_for, open_data, read_images, suited
from sparring.commands.predict.predictor import Predictor
from sparring.commands.predict.record import Answer, AnswerTally
from sparring.commands.predict.report import PredictionReport
from sparring.commands.predict.settings import PredictOptions, PredictSettings
from sparring.commands.run import Run
from sparring.core.model import device_of
from sparring.data.images import ForeignLabelsError
from sparring.options.shared import Aim
from sparring.report.names import BOXES, MASK_FILES, PICTURE_FILES, REPORT_FILES
from sparring.report.schema import Finding
from sparring.report.text import counted
from sparring.search.diagnosis import diagnose
from sparring.tasks.task import metrics_of

# Of what an audit's first look at a model can find, the part that bears on plain answers.
_ODDITIES = {
    "random-model": "The model gives different answers to the same image. Each here is one draw.",
    "batch-dependent": (
        "The model's answer for an image depends on the others in its batch. "
        "Images were sent through it one at a time."
    ),
}


@with_keywords(PredictOptions)
def predict(options: PredictOptions) -> PredictionReport:
    """The model's answer for each image, and its accuracy where the images have labels.

    A detector's are in `report.boxes`. The arguments are those of `sparring.audit`. The model,
    the data and the global random state are left as they were.
    """
    return PredictRun(options).carry_out()


class PredictRun(Run[PredictOptions, PredictionReport]):
    def writes(self) -> Collection[str]:
        return *REPORT_FILES, BOXES, MASK_FILES, *PICTURE_FILES * self.options.save_pictures

    def prepare(self) -> None:
        options = self.options
        source = open_data(options)
        model = self.model = model_for(options, source, trained=True)
        source, self.started = suited(source, model), time.monotonic()
        try:
            self.images = read_images(model, source, options, options.limit)
        except ForeignLabelsError as error:
            if model.other_tasks:  # only the labels showed which it has
                raise
            bare = source.without_labels(
                f"The labels were not used, so there is no accuracy. {error}"
            )
            self.images = read_images(model, bare, options, options.limit)
        self.fingerprint = self.images.fingerprint()

    def work(self) -> PredictionReport:
        options, model, images, ranks = self.options, self.model, self.images, self.ranks
        self.begin()
        self.borrow(model)
        meter = Meter(options.batch_size)
        own = model.replaced(classes=images.classes).task.aimed(Aim.of(options))
        has_files = options.save_pictures or own.labels == "masks"
        drawings = self.scratch_folder() if has_files else None
        oddities = diagnose(model, meter, attacks=False).findings
        oracle, device = Oracle(model.judge, meter), device_of(model)
        own = own.among(images.every(of_source=True), lambda x: oracle.scores(x.to(device)))
        predictor = Predictor(
            model, own, meter, images, not options.no_images, options.save_pictures, drawings
        )
        predictor.run(ranks.share(images.indices), options.batch_size, self.progress)
        found = predictor.gathered(ranks)
        rows, skipped, stats = found.rows, found.skipped, found.stats

        clean = sum(row.is_right for row in rows)
        unanswered = sum(row.prediction is None for row in rows)
        about_inputs = input_warnings(model, images, skipped, len(rows), clean)
        return PredictionReport(
            samples=len(rows),
            task=own.name,
            metrics=metrics_of(own, stats) if images.source.labelled else {},
            clean=clean if any(row.label is not None for row in rows) else None,
            unanswered=unanswered,
            classes=_tallies(rows, own.mark_name),
            seconds=time.monotonic() - self.started,
            warnings=[
                *_model_warnings(oddities, unanswered),
                # Here nothing stands in for missing labels.
                *(warning for warning in about_inputs if warning.code != "no-labels"),
            ],
            model=model_facts(model),
            data=data_facts(images, self.fingerprint, skipped=len(skipped)),
            settings=PredictSettings.of(options, **self.placement(model)),
            command=command_line("predict", options),
            **provenance(),
            rows=rows,
            boxes=found.units,
            gallery=found.gallery,
            examples_folder=drawings,
            **own.sections(stats, None),
        )


def _tallies(rows: Sequence[Answer], name_of: Callable[[int], str]) -> list[AnswerTally]:
    predicted = Counter(row.prediction for row in rows if row.prediction is not None)
    samples = Counter(row.label for row in rows if row.label is not None)
    clean = Counter(row.label for row in rows if row.is_right)
    return [
        AnswerTally(
            label=label,
            name=name_of(label),
            predicted=predicted[label],
            samples=samples[label] if samples else None,
            clean=clean[label] if samples else None,
        )
        for label in sorted({*predicted, *samples})
    ]


def _model_warnings(oddities: Sequence[str], unanswered: int) -> Iterator[Finding]:
    if unanswered:
        message = (
            f"On {counted(unanswered, 'image')} the model returned NaN or infinity. "
            "Such an image has no prediction, and never counts as right."
        )
        yield Finding(code="non-finite-outputs", message=message)
    for code in oddities:
        if code in _ODDITIES:
            yield Finding(code=code, message=_ODDITIES[code])
