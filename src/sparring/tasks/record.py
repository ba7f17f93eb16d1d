"""What a report holds of its task."""

from pydantic import Field

from sparring.report.record import Record
from sparring.tasks.detection.record import Detection


class TaskRecord(Record):
    task: str = "classify"
    metrics: dict[str, float] = Field(default_factory=dict)  # the task's, with no attack
    detection: Detection | None = None
