"""The options of `audit`. Those of the search itself are in `options/search.py`."""

from typing import Any, Literal

from sparring.core.errors import InputError
from sparring.options.checks import must
from sparring.options.declaring import DATA, THREAT, WORK, argument, option
from sparring.options.policy import GateOptions, GroupOptions
from sparring.options.search import SearchOptions
from sparring.options.shared import GoalOptions, InputOptions


class AuditOptions(GroupOptions, GateOptions, InputOptions, GoalOptions, SearchOptions):
    """Measure a model under attack."""

    model: Any = argument(
        "timm:NAME, hf:REPO, torchvision:NAME, FILE.py:factory, an .onnx, .pt2 or TorchScript "
        "file, a saved folder, an endpoint's URL, or a built-in network."
    )
    data: Any = argument(
        "A folder of images or of class folders, a table (CSV), .npz, .npy or Parquet file, IDX, "
        "smallNORB or CIFAR files, Pascal VOC, COCO or YOLO, FILE.py:factory, or fashion-mnist."
    )
    test_part_of: Any = option(
        DATA,
        "A training's folder: take only the images of DATA that it kept for testing.",
        is_path=True,
    )
    surrogate: Any = option(THREAT, "A similar MODEL whose gradients are tried too.", is_path=True)
    queries: int | None = option(
        WORK,
        "Attack by queries alone, and send the model at most this many images for each image and "
        "eps, with all checks.",
        check=must(lambda queries: 10 <= queries < 1e9, "a whole number, 10 or more"),
    )
    corruption_set: Literal["imagenet-c", "basic"] | None = option(
        THREAT, "For --corruptions, where the default is ImageNet-C's 15 if their extra is there."
    )

    def check(self) -> None:
        if self.corruption_set and not self.corruptions:
            raise InputError("--corruption-set is for --corruptions. Add that.")
        for name in ("minimal", "certify", "smooth") if self.queries else ():
            if getattr(self, name):
                raise InputError(f"--queries cannot cap what --{name} needs. Drop one of the two.")
        if self.queries and not any(self.eps):
            raise InputError("--queries caps the attack at each eps. Give one, as in --eps 8/255.")
        if self.smooth is not None and self.target is not None:
            raise InputError(
                "--smooth certifies against every class at once. Drop it, or --target."
            )
