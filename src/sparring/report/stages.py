"""The stages of an audit. Their ids are stored in reports, and seed the random draws."""

from typing import NamedTuple


class Stage(NamedTuple):
    title: str
    description: str


STAGES = {
    "clean": Stage("No attack", "Runs the model on each image as it is."),
    "self-checks": Stage(
        "Self-checks", "Tests the model and its gradients, and that an unlimited change fools it."
    ),
    "proofs": Stage("Proofs", "Bounds the scores over the whole ball, in passes of equal cost."),
    "all objects": Stage("Joint attack", "Aims at every mistake in an image at once."),
    "opening": Stage("First steps", "A few gradient steps towards the nearest mistake."),
    "scouting": Stage("Trial steps", "One step towards each mistake that may be within reach."),
    "heats": Stage("Short attacks", "A few more steps towards each mistake that came close."),
    "long shots": Stage("Distant starts", "Fast attacks from afar, where short ones misled."),
    "finals": Stage("Long attacks", "Many steps from random starts, for the closest mistakes."),
    "polish": Stage("Fine steps", "Small steps around the best point of a near miss."),
    "breeding": Stage("Partial restarts", "Redraws a part of a near miss, and attacks again."),
    "one object": Stage("Single objects", "Attacks each of an image's weakest objects alone."),
    "queries": Stage("Queries", "Asks only for outputs, where gradients are missing or in doubt."),
    "wasted": Stage("Retries and blanks", "Sent to a service in vain, or to fill its fixed batch."),
    "smallest": Stage("Smallest change", "Looks for the smallest change that fools the model."),
    "verdict": Stage("Verdicts", "Checks each example on the model itself."),
    "saving": Stage("Saved images", "Checks each example again at 8 bits, and as a JPEG."),
    "smoothing": Stage("Smoothing", "Classifies noisy copies, to certify the smoothed classifier."),
    "poses": Stage("Poses", "Tries rotations and shifts."),
    "corruptions": Stage("Corruptions", "Tries everyday damage, such as noise, blur and JPEG."),
}


def stage_title(name: str) -> str:
    return STAGES[name].title if name in STAGES else name
