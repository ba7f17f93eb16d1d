"""Whether a report's counts agree with each other and with its rows. Raises `ValueError`."""

from collections import Counter

from sparring.commands.compare.record import Comparison
from sparring.commands.predict.record import Answer, Prediction
from sparring.federation.record import Federation
from sparring.patches.files import PATCH_FILE
from sparring.patches.record import Patching, PatchRow
from sparring.report.detection_schema import Detection
from sparring.report.names import REPORT
from sparring.report.schema import STANDING, Audit, Row
from sparring.training.record import Training


def check_audit(audit: Audit) -> None:
    lengths = {len(audit.results), *(len(item.robust) for item in audit.classes)}
    if lengths != {len(audit.settings.eps)}:
        raise ValueError("it does not have a count for each eps")
    _check_counts(audit.samples, audit.clean, audit.pose.robust if audit.pose else 0)
    for result in audit.results:
        settled = result.robust + result.broken
        _check_counts(audit.clean, result.robust, result.broken, settled)
        # An image with no finite output is inconclusive without being clean.
        _check_counts(audit.samples - settled, result.inconclusive)
        _check_counts(result.broken, result.broken_8bit, result.broken_jpeg)
        _check_counts(result.robust, result.certified or 0)
    for tally in audit.classes:
        _check_counts(tally.samples, tally.clean, *tally.robust)
    _check_detection(audit.detection, len(audit.results))
    for corruption in audit.corruptions or []:
        _check_counts(audit.samples, *corruption.correct)
    if smoothed := audit.smoothed:
        asked = (audit.settings.smooth, audit.settings.smooth_draws, audit.settings.smooth_risk)
        if None in asked or len(smoothed.radii) != len(smoothed.certified):
            raise ValueError("it has only a part of its smoothing's figures")
        _check_counts(audit.samples - smoothed.correct, smoothed.abstained)
        _check_counts(smoothed.correct, *smoothed.certified)


def check_rows(audit: Audit, rows: list[Row]) -> None:
    at_eps = Counter(row.eps for row in rows)
    standing = Counter(row.eps for row in rows if row.status in STANDING)
    unsettled = Counter(row.eps for row in rows if row.status == "inconclusive")
    proved = Counter(row.eps for row in rows if row.status == "certified")
    if len(rows) != audit.samples * (len(audit.results) or 1) or any(
        (at_eps[result.eps], standing[result.eps], unsettled[result.eps])
        != (audit.samples, result.robust, result.inconclusive)
        or result.certified not in (None, proved[result.eps])
        for result in audit.results
    ):
        raise ValueError(f"its rows do not add up to the counts in {REPORT}")


def check_comparison(comparison: Comparison) -> None:
    runs, eps = comparison.runs, comparison.eps
    expected = [(run.name, at) for run in runs[1:] for at in [None, *eps]]
    if (
        not (expected and eps and comparison.samples)
        or [(item.run, item.eps) for item in comparison.differences] != expected
        or any(not len(run.robust) == len(run.inconclusive) == len(eps) for run in runs)
    ):
        raise ValueError("it does not have a count for each run and eps")
    for run in runs:
        _check_counts(comparison.samples, run.clean, *run.robust, *run.inconclusive)
        _check_proofs(run.robust, run.certified)
        _check_detection(run.detection, len(eps))


def check_training(training: Training) -> None:
    check_audit(training.before)
    check_audit(training.audit)
    if not (training.before.results and training.audit.results):
        raise ValueError("its audits have no eps")
    _check_counts(training.steps, training.skipped_steps, training.kept_step)
    for check in training.checks:
        _check_counts(training.steps, check.step)
        held = (check.clean, check.robust, check.certified, check.under_noise)
        _check_counts(training.validation_samples, *(count or 0 for count in held))


def check_federation(run: Federation) -> None:
    check_audit(pooled := run.pooled)
    for client in run.clients:
        _check_counts(client.samples - 1, 0)
        _check_counts(client.samples, *client.held, *client.inconclusive, client.standing)
        _check_proofs(client.robust_by_eps, client.certified)
    totals = [pooled.samples, pooled.clean, *(result.robust for result in pooled.results)]
    columns = zip(*([each.samples, *each.held] for each in run.clients), strict=True)
    if list(map(sum, columns)) != totals or not {each.id for each in run.clients} >= {*run.worst}:
        raise ValueError("its clients do not add up to the pooled counts")
    for strategy in run.strategies:
        pairs = zip(strategy.clients, run.clients, strict=True)
        if run.personalize is None or not all(own.follows(before) for own, before in pairs):
            raise ValueError("its strategies do not line up with its clients")


def check_prediction(prediction: Prediction) -> None:
    _check_detection(prediction.detection, 0)
    answered = sum(tally.predicted for tally in prediction.classes)
    _check_counts(answered, prediction.clean or 0, *(each.predicted for each in prediction.classes))
    _check_counts(prediction.samples - answered, prediction.unanswered)
    _check_counts(answered + prediction.unanswered, prediction.samples)
    for tally in prediction.classes:
        _check_counts(tally.samples or 0, tally.clean or 0)


def check_answers(prediction: Prediction, rows: list[Answer]) -> None:
    stated = Counter[int | None]({tally.label: tally.predicted for tally in prediction.classes})
    stated[None] = prediction.unanswered
    found = Counter(row.prediction for row in rows)
    if found != stated or sum(row.is_right for row in rows) != (prediction.clean or 0):
        raise ValueError(f"its rows do not add up to the counts in {REPORT}")
    if not all(0 <= (row.confidence or 0) <= 1 for row in rows):
        raise ValueError("a confidence is not between 0 and 1")


def check_patching(run: Patching) -> None:
    if not run.results or [result.area for result in run.results] != run.settings.area:
        raise ValueError("it does not have a count for each area")
    if not 0 < run.settings.print_cm < 1e4:
        raise ValueError("its patch has no size")
    _check_counts(run.tested, run.clean)
    _check_detection(run.detection, len(run.results), controls=len(run.results))
    for result in run.results:
        if not (PATCH_FILE.fullmatch(result.file) and result.file.endswith(".png")):
            raise ValueError("it names a patch that is not the run's own")
        if len(result.others) != len(run.others):
            raise ValueError("it does not have a count for each model")
        for score in (result, *result.others):
            _check_counts(run.tested, score.samples)
            _check_counts(score.samples, score.success, score.control, score.unpatched)
            _check_counts(score.samples - score.got_through, score.detected or 0)
            _check_counts(score.success, score.got_through)
        if (run.alarm is None) != (result.undetected is None):
            raise ValueError("it has only a part of its alarm's counts")
        _check_counts(result.places.samples, *(n for line in result.places.success for n in line))
        for check in result.checks:
            _check_counts(check.samples, check.success)


def check_patch_rows(run: Patching, rows: list[PatchRow]) -> None:
    stated = Counter[tuple[float, int, str]]()
    for result in run.results:
        for model, score in enumerate((result, *result.others)):
            stated[result.area, model, "fooled"] = score.success
            stated[result.area, model, "inconclusive"] = score.inconclusive
            stated[result.area, model, "held"] = score.samples - score.success - score.inconclusive
            stated[result.area, model, "left-out"] = run.tested - score.samples
    seen = Counter({result.area: result.detected or 0 for result in run.results})
    counted = Counter((row.area, row.model, row.status) for row in rows)
    if stated != counted or seen != Counter(row.area for row in rows if row.detected):
        raise ValueError(f"its rows do not add up to the counts in {REPORT}")


def _check_detection(detection: Detection | None, attacks: int, controls: int = 0) -> None:
    if detection is None:
        return
    lengths = {len(detection.attacked), *(len(each.ap50) - 1 for each in detection.classes)}
    if lengths != {attacks} or len(detection.control) != controls:
        raise ValueError("it does not have a detector's scores for each attack")
    for scores in (detection.clean, *detection.attacked, *detection.control):
        _check_counts(detection.objects, scores.found)
        _check_counts(4 * scores.found, scores.covered or 0)
        lost = scores.vanished + scores.relabelled + scores.moved
        _check_counts(detection.clean.found, lost, scores.sigma_rose or 0)


def _check_proofs(robust: list[int], certified: list[int] | None) -> None:
    if certified is not None and len(certified) != len(robust):
        raise ValueError("it does not have a count of proofs for each eps")
    for held, proved in zip(robust, certified or (), strict=False):
        _check_counts(held, proved)


def _check_counts(total: int, *counts: int) -> None:
    if not all(0 <= count <= total for count in counts):
        raise ValueError("its counts contradict each other")
