"""The data that each table needs, and so the rows that can be measured here."""

from benchmarks.subjects import CLASSIFIERS, FASHION, PUBLIC, SUBJECTS

QUICK = ("sample", "boxes")  # all that runs unasked without the public data
_TABLES_NEEDING = {
    CLASSIFIERS: """linf l2 l1 l0 deep hard proofs awkward commands scaling federated-audit
        answers scores""",
    PUBLIC / "resnet20": "quantised deep answers scores",
    PUBLIC / "photos": "commands patches patch-transfer patch-art",
    PUBLIC / "coco50": "detector-peers detector-goals riding-patch shipped-memory",
    PUBLIC / "detectors": "detector-peers detector-goals riding-patch shipped-memory",
    PUBLIC / "writers": "scaling federated-audit",
    PUBLIC / "faces": "tasks fare fine-tuning",
    PUBLIC / "smallnorb": "smallnorb capsule-attacks",
    PUBLIC / "bccd": "fine-tuning voting detector-peers detector-goals",
    PUBLIC / "camvid": "camvid sea tasks",
    FASHION: """certified smoothing art default-recipe recipes
        pipeline-accuracy federated-training privacy pfl""",
}


def needs(table, row=None):
    folders = [folder for folder, tables in _TABLES_NEEDING.items() if table in tables.split()]
    return folders + [FASHION] * bool(row in SUBJECTS and SUBJECTS[row].training)


def measurable(table, rows, *, named):
    """The rows to measure, and a line that says why not the others, if there are any."""
    missing = {row: [each for each in needs(table, row) if not each.is_dir()] for row in rows}
    kept = [row for row in rows if not missing[row]]
    if folders := dict.fromkeys(str(each) for row in rows for each in missing[row]):
        part = f"{len(rows) - len(kept)} of the rows of " * bool(kept)
        return kept, f"Skipped {part}{table}: missing {' and '.join(folders)}"
    if rows and not (named or table in QUICK or PUBLIC.is_dir()):
        return [], f"Skipped {table}: it is long. Ask for it with BENCH={table}"
    return kept, None
