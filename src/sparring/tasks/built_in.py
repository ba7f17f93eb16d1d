"""The built-in tasks by name, and which of them a model has."""

from sparring.core.errors import InputError, require
from sparring.tasks.classification import Classification
from sparring.tasks.detection.task import Detection
from sparring.tasks.embedding import Embedding
from sparring.tasks.multilabel import MultiLabel
from sparring.tasks.regression import Regression
from sparring.tasks.segmentation.task import Segmentation
from sparring.tasks.task import BuiltIn, Trial

# Where nothing tells several apart, a model is opened for the first, until labels or --task do.
TASKS: dict[str, type[BuiltIn]] = {
    task.name: task
    for task in (Classification, Detection, Segmentation, MultiLabel, Regression, Embedding)
}


def task_named(name: object) -> type[BuiltIn]:
    require(str(name).lower() in TASKS, "--task", name, f"one of {', '.join(TASKS)}")
    return TASKS[str(name).lower()]


def inferred(trial: Trial, named: str | None, labels: str | None) -> list[type[BuiltIn]]:
    """The model's task, and then any others that fit, unless the model itself rules those out.

    `named` is by the user or by the model's configuration. `labels` is the kind that the data has.
    """
    fitting = [task for task in TASKS.values() if task.fits(trial)]
    if not fitting or (named is not None and task_named(named) not in fitting):
        wanted = task_named(named) if named else Classification
        mend = f" These tasks fit: {', '.join(task.name for task in fitting)}." * bool(fitting)
        raise InputError(
            f"The model returns {trial.described()}, and for --task {wanted.name} it must return "
            f"{wanted.returns}.{mend}"
        )
    if named is not None:
        return [task_named(named)]
    shown = [task for task in fitting if task.is_shown(trial)]
    first = next((task for task in fitting if task.labels == labels), (shown or fitting)[0])
    return [first] if shown == [first] else [first, *(task for task in fitting if task != first)]
