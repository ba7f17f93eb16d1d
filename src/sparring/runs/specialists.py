"""What does each job for each task. This is the one place where a run chooses by the task."""

from dataclasses import dataclass

from sparring.core.model import Model
from sparring.evaluation.auditor import Auditor
from sparring.evaluation.detection.auditor import DetectorAuditor
from sparring.evaluation.detection.victim import DetectorVictim
from sparring.evaluation.victims import AnyVictim, Victim
from sparring.runs.predict_boxes import BoxAnswers
from sparring.runs.predict_classes import ClassAnswers
from sparring.tasks.task import CLASSIFICATION, DETECTION, task_of
from sparring.training.box_checks import DetectorWatcher
from sparring.training.watching import ClassifierWatcher, ModelWatcher

AnyAuditor = Auditor | DetectorAuditor


@dataclass(frozen=True)
class Specialists:
    auditor: type[AnyAuditor]
    answers: type[ClassAnswers | BoxAnswers]
    victim: type[AnyVictim]
    watcher: type[ModelWatcher]


_SPECIALISTS = {
    CLASSIFICATION: Specialists(Auditor, ClassAnswers, Victim, ClassifierWatcher),
    DETECTION: Specialists(DetectorAuditor, BoxAnswers, DetectorVictim, DetectorWatcher),
}


def specialists_for(model: Model) -> Specialists:
    return _SPECIALISTS[task_of(model)]
