"""Measure the docs' tables. Run it on a machine that is otherwise idle."""

import argparse
import logging
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from benchmarks import (
    awkward,
    boxes,
    capsule_speed,
    capsules,
    commands,
    detector_attacks,
    detectors,
    federation,
    fine_tuning,
    growth,
    patches,
    pipeline,
    proofs,
    quantised,
    queries,
    segmentation_attack,
    segmenter_training,
    shipped,
    strength,
    tables,
    tasks,
    training,
)
from benchmarks.needs import measurable

# Each table's rows, and the function that measures one.
ONE_THREAD = {
    "sample": (["demo"], strength.sample_row),
    "linf": (strength.names("linf"), partial(strength.row, "linf")),
    "l2": (strength.names("l2"), partial(strength.row, "l2")),
    "deep": (strength.DEEP, strength.deep_row),
    "hard": (["thorough"], strength.hard_row),
    "l1": (strength.names("l1"), partial(strength.sparse_row, "l1")),
    "l0": (strength.names("l0"), partial(strength.sparse_row, "l0")),
    "answers": (queries.names("RayS", "HopSkipJump"), partial(queries.row, "answers")),
    "scores": (queries.names("Square"), partial(queries.row, "scores")),
    "proofs": (proofs.PUBLIC_MODELS, proofs.bracket_row),
    "certified": (["cnn-small"], proofs.training_row),
    "smoothing": (list(proofs.SMOOTHED_RECIPES), proofs.smoothing_row),
    "awkward": (awkward.SHOWN, awkward.row),
    "quantised": (list(quantised.CASES), quantised.row),
    "fine-tuning": (fine_tuning.CASES, fine_tuning.row),
    "art": (["pgd"], training.art_row),
    "smallnorb": (list(capsules.NETWORKS), capsules.accuracy_row),
    "capsule-attacks": (list(capsules.CASES), capsules.attack_row),
    "boxes": (boxes.CASES, boxes.row),
    "tasks": (list(tasks.CASES), tasks.strength_row),
    "fare": (tasks.FARE, tasks.fare_row),
    "voting": (list(detectors.VARIANTS), detectors.variant_row),
    "shipped-memory": (list(shipped.IMAGES), shipped.memory_row),
    "camvid": (list(segmenter_training.RECIPES), segmenter_training.row),
    "detector-peers": (list(detector_attacks.RACES), detector_attacks.race_row),
    "detector-goals": (list(detector_attacks.GOALS), detector_attacks.goal_row),
    "riding-patch": (list(detector_attacks.AREAS), detector_attacks.patch_row),
    "sea": (list(segmentation_attack.CASES), segmentation_attack.row),
    "privacy": (list(federation.BUDGETS), federation.privacy_row),
    "patches": (list(patches.TARGETS), patches.success_row),
    "patch-transfer": (list(patches.SOURCES), patches.transfer_row),
    "patch-art": (["toaster"], patches.art_row),
}
WHOLE_MACHINE = {
    "default-recipe": (["pgd"], training.default_row),
    "recipes": (list(training.RECIPES), training.recipe_row),
    "commands": (list(commands.COMMANDS), commands.command_row),
    "scaling": (commands.SCALINGS, commands.scaling_row),
    "growth": (list(growth.CASES), growth.row),
    "frame-memory": (list(segmentation_attack.SIZES), segmentation_attack.memory_row),
    "capsule-speed": (list(capsule_speed.THREADS), capsule_speed.row),
    "pipeline": (list(pipeline.CASES), pipeline.speed_row),
    "pipeline-accuracy": (pipeline.WAYS, pipeline.accuracy_row),
    "federated-audit": (["wk17a"], federation.audit_row),
    "federated-training": (["federated"], federation.training_row),
    "pfl": (list(federation.RACES), federation.pfl_row),
}
TABLES = ONE_THREAD | WHOLE_MACHINE


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"of {', '.join(TABLES)}; all by default")
    parser.add_argument("--only", nargs="+", help="rows whose name starts with one of these")
    parser.add_argument("--workers", type=int, default=2, help="one-thread rows at a time")
    parser.add_argument("--record", action="store_true", help="write the rows into the page")
    options = parser.parse_args()
    if unknown := set(options.tables) - set(TABLES):
        parser.error(f"there is no table {unknown.pop()!r}")

    rows = {}
    for table in options.tables or TABLES:
        asked = [name for name in TABLES[table][0] if name.startswith(tuple(options.only or [""]))]
        rows[table], skipped = measurable(table, asked, named=bool(options.tables))
        if skipped:
            print(skipped, flush=True)

    os.environ["OMP_NUM_THREADS"] = "1"  # for the workers
    for kind, workers in ((ONE_THREAD, options.workers), (WHOLE_MACHINE, 1)):
        context = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(workers, context, logging.disable, (logging.WARNING,)) as pool:
            jobs = [
                (table, pool.submit(kind[table][1], name))
                for table in rows
                if table in kind
                for name in rows[table]
            ]
            _show(jobs, options.record)


def _show(jobs, record):
    shown = None
    for table, job in jobs:
        row = job.result()
        if table != shown:
            print("", table, *tables.heading(row), sep="\n")
        print(tables.line(row.values()), flush=True)
        shown = table
        if record:
            tables.record(table, row, TABLES[table][0])


if __name__ == "__main__":
    main()
