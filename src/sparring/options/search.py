"""What the search is asked: the threat, and an audit's measures."""

from typing import Literal

from sparring.core.errors import InputError, require
from sparring.options.checks import check_eps, degrees, duration, must
from sparring.options.declaring import COMMON, OUTPUT, THREAT, WORK, Options, option
from sparring.options.shared import (
    Aim,
    BatchOptions,
    PictureOptions,
    Placement,
    SampleOptions,
)
from sparring.options.values import ascending, seconds

Norm = Literal["linf", "l2", "l1", "l0"]
Effort = Literal["quick", "standard", "thorough"]

_MOST_EPS = 64
_DRAWS, _MOST_DRAWS, _RISK = 1000, 10**7, 0.001


class ThreatOptions(Options):
    eps: list[float] = option(
        COMMON,
        "How far an image in [0, 1] may be changed, such as 8/255 or 2/255,4/255.",
        [],
        parse=ascending,
    )
    norm: Norm = option(COMMON, "In which eps is measured.", "linf")
    effort: Effort = option(COMMON, "How hard to search.", "standard")
    certify: bool = option(
        THREAT, "Also prove images robust, under linf or l2. It suits small networks.", False
    )

    def check(self) -> None:
        if self.certify and self.norm not in ("linf", "l2"):
            raise InputError(
                f"--certify has no proofs for {self.norm}. Use --norm linf or l2, or drop it."
            )
        if self.certify and not any(self.eps):
            raise InputError(
                "--certify needs the size of the change to rule out, such as --eps 2/255."
            )
        if len(self.eps) > _MOST_EPS:
            raise InputError(
                f"--eps has over {_MOST_EPS} values. For a whole curve, use --minimal."
            )
        for eps in self.eps:
            check_eps(eps, self.norm)
        if self.norm == "linf" and 1 in self.eps:
            raise InputError(
                "A Linf eps of 1 turns any image into any other. For one level of an 8-bit image, "
                "write 1/255."
            )


class SearchOptions(PictureOptions, BatchOptions, SampleOptions, ThreatOptions):
    """Those of an audit that its report stores as they are given."""

    minimal: bool = option(
        THREAT, "Also find each image's smallest perturbation, which gives the whole curve.", False
    )
    rotate: float = option(
        THREAT, "Also try rotations of up to this many degrees.", 0.0, check=degrees(180)
    )
    shift: float = option(
        THREAT,
        "Also try shifts of up to this many pixels.",
        0.0,
        check=must(lambda pixels: 0 <= pixels < 1e5, "a number of pixels, 0 or more"),
    )
    corruptions: bool = option(
        THREAT, "Also try everyday damage: noise, blur, weather and more, at five strengths.", False
    )
    smooth: float | None = option(
        THREAT,
        "Also certify the smoothed classifier in L2, with noise of this sigma, such as 0.25.",
        check=must(lambda sigma: 0 < sigma < 100, "the noise's standard deviation, such as 0.25"),
    )
    smooth_draws: int | None = option(
        THREAT,
        f"For --smooth: noisy copies of each image. {_DRAWS:,} by default.",
        check=must(lambda n: 0 < n <= _MOST_DRAWS, f"a number above 0, at most {_MOST_DRAWS:,}"),
    )
    smooth_risk: float | None = option(
        THREAT,
        f"For --smooth: the chance that an image's certificate is wrong. {_RISK} by default.",
        check=must(lambda risk: 0 < risk < 0.5, "a chance below 0.5, such as 0.001"),
    )
    time_limit: float | None = option(
        WORK,
        "Stop with the answer so far after this long: 90, 90s, 15m or 2h.",
        parse=seconds,
        check=duration,
    )
    save_examples: bool = option(
        OUTPUT, "Write each example as .npy, and as PNG where that still works.", False
    )

    def check(self) -> None:
        measures = (self.minimal, self.rotate, self.shift, self.corruptions, self.smooth)
        if self.smooth is None and (self.smooth_draws or self.smooth_risk):
            raise InputError("--smooth-draws and --smooth-risk are for --smooth. Add that.")
        if not (self.eps or any(measures)):
            raise InputError("Say how far an attacker may change an image, such as --eps 8/255.")
        if self.smooth and self.norm != "l2" and any(self.eps):
            raise InputError("--smooth certifies L2 distances. Add --norm l2, or drop --eps.")
        if self.save_examples and self.no_images:
            raise InputError(
                "--save-examples writes images and --no-images forbids them. Choose one."
            )
        # Even if all the draws agree, a fair coin must be less likely than the risk to do that.
        draws = self.smooth_draws or _DRAWS
        enough = 0.5**draws < (self.smooth_risk or _RISK)
        require(enough, "--smooth-draws", draws, "more, as so few can never show a majority")

    def smoothing(self) -> dict[str, float]:
        """With the defaults filled in, if it is asked for."""
        draws, risk = self.smooth_draws or _DRAWS, self.smooth_risk or _RISK
        return {"smooth_draws": draws, "smooth_risk": risk} if self.smooth else {}


class AuditSettings(Placement, Aim, SearchOptions):
    task: str | None = None  # as `Task.described` gives it
    queries: int | None = None
    target_name: str | None = None
    imagenet_c: bool = False  # or else the corruptions are the five basic ones
    group_by: list[str] = []  # noqa: RUF012 - as the data spells them
    groups_sha256: str | None = None  # of the images' values in those columns
    surrogate: str | None = None
    surrogate_sha256: str | None = None
