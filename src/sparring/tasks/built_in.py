"""Which task a model has."""

from sparring.core.model import Model
from sparring.tasks.classification import Classification
from sparring.tasks.detection.task import Detection
from sparring.tasks.task import Task


def task_of(model: Model) -> Task:
    if model.task is not None:
        return model.task
    if model.dense is not None:
        return Detection(model.classes.names, model.dense, model.preprocessing.size)
    return Classification(model.classes.names)
