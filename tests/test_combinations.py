"""Every task, command and source of models works, with the right figures, or is refused at once.

Under torchrun, it is the job of two ranks.
"""

import os
import re
import threading
import warnings
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from http.server import ThreadingHTTPServer
from pathlib import Path

import pytest
import torch
from torch import nn

import sparring
from sparring.cli.terminal import show
from sparring.core.kernels import Kernels
from sparring.search.efforts import EFFORTS
from tests import combinations, processes, shortcuts
from tests.combinations import CELLS, NO_PROOFS, TASKS, WITHOUT_GRADIENTS, Cell
from tests.loading.served.conftest import Handler
from tests.tasks import subjects
from tests.tasks.subjects import EPS

COUNT, BROKEN = 4, 3  # images that are audited, and those that fall at EPS
_CLIENTS = {"clients": "iid:2", "workers": 1}
_MEASURES = {
    "--queries": {"queries": 40},
    "--minimal": {"minimal": True},
    "--certify": {"certify": True},
    "--smooth": {"eps": None, "smooth": 0.01, "smooth_draws": 20},
    "--corruptions": {"eps": None, "corruptions": True, "corruption_set": "basic"},
    "--rotate": {"eps": None, "rotate": 5},
}
_RECIPES = {"patch": {"area": 0.1}, "noise": {"norm": "l2"}}


def subject_of(task):
    if task != "embed":
        return subjects.SUBJECTS[task]()
    # Retrieval by the mean grey. The third image is 0.055 from a stranger's being nearest.
    model, data = subjects.linear([1.0, 0], [-0.5, 1.0]), subjects.classify().data
    return subjects.Subject(model, data, {}, task, "recall_at_1", 1, 0.25, model)


def from_the_hub(task, side):
    import transformers as hf

    small = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "patch_size": 8}
    small |= {"num_hidden_layers": 1, "num_channels": 1}
    if task == "detect":
        small |= {"image_size": [side] * 2, "num_detection_tokens": 4, "num_labels": 1}
        return hf.YolosForObjectDetection(hf.YolosConfig(**small))
    if task == "embed":
        return hf.ViTModel(hf.ViTConfig(**small, image_size=side))
    small = {"num_channels": 1, "depths": [1], "hidden_sizes": [8]}
    if task == "segment":
        small |= {"num_encoder_blocks": 1, "decoder_hidden_size": 8, "sr_ratios": [1]}
        return hf.SegformerForSemanticSegmentation(hf.SegformerConfig(**small))
    heads = {"multilabel": (3, "multi_label_classification"), "regress": (1, "regression")}
    count, kind = heads.get(task, (2, None))
    small |= {"embedding_size": 8, "layer_type": "basic", "num_labels": count, "problem_type": kind}
    return hf.ResNetForImageClassification(hf.ResNetConfig(**small))


class Answers(nn.Module):
    def __init__(self, network, task):
        super().__init__()
        self.network, self.task = network, task

    def forward(self, x):
        outputs = self.network(x)
        if self.task != "detect":
            return outputs > 0 if self.task == "multilabel" else outputs.argmax(1)
        scores, labels = outputs["logits"].sigmoid().max(2)
        found = {"boxes": outputs["boxes"], "scores": scores, "labels": labels}
        kept = enumerate(scores > 0.3)
        return [{name: each[row, own] for name, each in found.items()} for row, own in kept]


class Case:
    """One task's model from one source, with its data."""

    def __init__(self, source, task, folder, stack, **options):
        self.source, self.task, self.folder, self.stack = source, task, folder, stack
        self.subject = subject_of(task)
        self.network, self.data = self.subject.model.eval(), self.subject.data
        self.few = tuple(each[:COUNT] for each in self.data)
        self.opening = {"task": task}  # which a source that knows it clears
        self.options, self.steps = self.subject.options | options, []
        self.is_known = source not in ("Built-in", "Capsules", "Folder", "Hub")  # its answers
        with warnings.catch_warnings(action="ignore"):
            torch.manual_seed(0)
            self.model = getattr(self, "_" + re.sub(r"\W", "_", source.lower()))()

    def _built_in(self):
        return {"detect": "detector", "segment": "segmenter"}.get(self.task, "cnn-small")

    def _capsules(self):
        self.opening |= {"size": 24, "channels": 1, "classes": ["0", "1"]}
        return "capsules:features=4,primary=2,first=2,second=2"

    def _folder(self):
        self.model = self._built_in()
        self.train(recipe="natural", out=self.folder / "model")
        self.opening.clear()
        return self.folder / "model"

    def _factory(self):
        code = f"from {__name__} import subject_of\nmake = lambda: subject_of({self.task!r}).model"
        (self.folder / f"{self.task}_network.py").write_text(code)
        return f"{self.folder / self.task}_network.py:make"

    def _hub(self):
        from transformers import ViTImageProcessor

        side = self.few[0].shape[-1]
        processor = ViTImageProcessor(size=side, image_mean=[0.5], image_std=[0.5])
        for part in (from_the_hub(self.task, side), processor):
            part.save_pretrained(self.folder / "hub")
        self.opening.clear()
        return f"hf:{self.folder / 'hub'}"

    def _onnx(self):
        names = ["boxes", "logits"] if self.task == "detect" else ["output"]
        given = {"input_names": ["x"], "output_names": names, "dynamic_axes": {"x": {0: "n"}}}
        torch.onnx.export(self.network, self.few[0], self.folder / "a.onnx", dynamo=False, **given)
        return self.folder / "a.onnx"

    def _pt2(self):
        shapes = [{0: torch.export.Dim.AUTO}]
        program = torch.export.export(self.network, self.few[:1], dynamic_shapes=shapes)
        torch.export.save(program, self.folder / "a.pt2")
        return self.folder / "a.pt2"

    def _script(self):
        torch.jit.trace(self.network, self.few[0], strict=False).save(self.folder / "a.pt")
        return self.folder / "a.pt"

    def _int8(self):
        from onnxruntime.quantization import QuantType, quantize_dynamic

        quantize_dynamic(self._onnx(), self.folder / "int8.onnx", weight_type=QuantType.QUInt8)
        return self.folder / "int8.onnx"

    def _answers(self):
        return Answers(self.network, self.task)

    def _served(self, network=None):
        @torch.no_grad()
        def function(x):
            outputs = (network or self.network)(torch.tensor(x).float())
            if isinstance(outputs, list):
                pad = nn.utils.rnn.pad_sequence
                return {name: pad([own[name] for own in outputs], True) for name in outputs[0]}
            if isinstance(outputs, dict):
                return outputs
            is_flags = outputs.dtype == torch.bool
            return {"output": outputs.byte() if is_flags else outputs}

        server = self.stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        inputs = [{"name": "x", "datatype": "FP32", "shape": [-1, *self.few[0].shape[1:]]}]
        server.metadata, server.function = {"name": "m", "inputs": inputs}, function
        server.seen, server.fault = [], lambda handler, x: None
        threading.Thread(target=server.serve_forever, args=(0.1,)).start()
        self.stack.callback(server.shutdown)
        return f"http://127.0.0.1:{server.server_port}/v2/models/m"

    def _served_answers(self):
        return self._served(self._answers())

    def call(self, function, data, **options):
        options["progress"] = lambda *step: self.steps.append(step)
        return function(self.model, data, **self.opening | self.options | options)

    def checked(self, report):
        """With no attack, every command has the figures of `predict`."""
        assert (report.task, report.metrics) == (self.task, pytest.approx(self.clean, abs=1e-3))
        return report

    @cached_property
    def clean(self):
        metrics = self.call(sparring.predict, self.few).metrics
        assert not self.is_known or metrics[self.subject.metric] == pytest.approx(
            self.subject.clean
        )
        return metrics

    @cached_property
    def run(self):
        return self.audit(out=self.folder / "run", save_examples=True)

    def audit(self, function=sparring.audit, **options):
        options = {"eps": EPS if self.is_known else 1e-4, "effort": "quick"} | options
        report = self.call(function, self.few, **options)
        for result in self.checked(getattr(report, "pooled", report)).results:
            assert self.subject.metric in result.metrics
            if self.source in WITHOUT_GRADIENTS or "queries" in options:
                assert result.robust == 0
                assert not self.is_known or 0 < result.broken <= BROKEN
            elif self.is_known:
                assert (result.robust, result.broken) == (COUNT - BROKEN, BROKEN)
                assert result.certified in (None, COUNT - BROKEN)
        return report

    def train(self, **options):
        given = {"eps": 1e-4, "steps": 2, "test_data": self.few, "test_limit": 1}
        report = self.call(sparring.train, self.data, **given, **options)
        assert report.audit.task == self.task
        assert report.audit.model.sha256 != report.before.model.sha256
        return report

    def export(self):
        given = {"size": self.few[0].shape[-1], "channels": 1} if self.opening else {}
        if self.source == "Built-in" or "answers" in self.source.lower():  # no data says how many
            count = {"detect": 1, "multilabel": 3, "regress": 1}.get(self.task, 2)
            given["classes"] = list(map(str, range(count)))
        file = sparring.export(self.model, self.folder / "out.onnx", **given | self.opening)
        return self.checked(sparring.predict(file, self.few, **self.options))

    def carry_out(self, command):
        match command.split():
            case ["audit", flag]:
                return self.audit(**_MEASURES[flag])
            case ["compare"]:
                return sparring.compare({"old": self.run, "new": self.folder / "run"})
            case ["verify"]:
                given = {name: each for name, each in self.opening.items() if name == "classes"}
                found = sparring.verify(self.run, self.model, self.few, **given)
                assert not found.mismatches, found.mismatches
                return self.run
            case ["patch"]:
                given = {"area": 0.1, "budget": 4, "test_data": self.few}
                return self.checked(self.call(sparring.patch, self.few, **given))
            case ["predict"]:
                return self.checked(self.call(sparring.predict, self.few))
            case ["train", "--recipe", recipe]:
                return self.train(recipe=recipe, **_RECIPES.get(recipe, {}))
            case ["train", *flag]:
                return self.train(attack_steps=2, pipeline=bool(flag))
            case ["federate", "audit"]:
                return self.audit(sparring.federate_audit, **_CLIENTS)
            case ["federate", "train"]:
                given = {"eps": 1e-4, "rounds": 1, "effort": "quick", "attack_steps": 1}
                return self.call(
                    sparring.federate_train, self.data, test_data=self.few, **given, **_CLIENTS
                )
            case ["federate", "personalize"]:
                return self.call(sparring.federate_personalize, self.data, min_images=2, **_CLIENTS)
        return {"audit": lambda: self.run, "export": self.export}[command]()

    def check(self, command):
        expected = combinations.refusals_of(Cell(self.source, command, self.task))
        self.steps.clear()
        try:
            report = self.carry_out(command)
        except sparring.InputError as error:
            is_prompt = not self.steps
            if is_prompt and any(re.search(each.says, str(error)) for each in expected):
                return
            raise
        said = [each.message for each in report.warnings if each.code == "no-proofs"]
        assert expected == [NO_PROOFS] * len(said), said
        show(report, Path("run"), as_json=False)
        assert "</html>" in report.to_html()


def take_shortcuts(monkeypatch):
    """A training's audits are quick, and it writes no ONNX file beside a network of one's own."""

    def no_export(model):
        raise sparring.InputError("Skipped.")

    monkeypatch.setitem(EFFORTS, "standard", EFFORTS["quick"])
    monkeypatch.setitem(EFFORTS, "quick", replace(EFFORTS["quick"], queries=100))
    monkeypatch.setattr(Kernels, "run", Kernels.plain)  # which need no compiling
    monkeypatch.setattr("sparring.loading.saved.folder.to_onnx", no_export)


def chosen():
    cells = [cell for cell in CELLS if cell.command != "train --pipeline"]
    return cells if os.environ.get("SPARRING_EVERY_COMBINATION") else combinations.pairwise(cells)


def test_the_manuals_page_is_up_to_date():
    assert combinations.PAGE.read_text("utf-8") == combinations.page(), (
        "python -m tests.combinations"
    )


@pytest.mark.slow
@pytest.mark.few_queries
@pytest.mark.blank_charts
@pytest.mark.parametrize(("source", "task"), list(dict.fromkeys(cell[::2] for cell in CELLS)))
def test_in_one_process(source, task, tmp_path, monkeypatch, subtests):
    take_shortcuts(monkeypatch)
    with ExitStack() as stack:
        case = Case(source, task, tmp_path, stack)
        for command in (cell.command for cell in chosen() if cell[::2] == (source, task)):
            with subtests.test(command):
                case.check(command)


@pytest.mark.slow
@pytest.mark.few_queries
@pytest.mark.blank_charts
def test_capsules_take_the_commands_that_their_own_tests_leave(tmp_path, monkeypatch):
    take_shortcuts(monkeypatch)
    case = Case("Capsules", "classify", tmp_path, None)
    for command in ("audit --smooth", "federate audit", "federate train", "federate personalize"):
        case.check(command)


@pytest.mark.slow
def test_on_two_ranks(tmp_path):
    processes.run(__file__, folder=tmp_path, ranks=2)


if __name__ == "__main__":
    shortcuts.take_all()
    take_shortcuts(pytest.MonkeyPatch())
    torch.distributed.init_process_group("gloo")
    # `test_contract.py` has each task's audit on two ranks.
    shared = (
        "patch",
        "train",
        "predict",
        "federate audit",
        "federate train",
        "federate personalize",
    )
    for task, command in zip(TASKS, shared, strict=True):
        case = Case("Built-in", task, Path.cwd(), None, distributed=True)
        for each in ("train --pipeline", command):
            case.check(each)
    torch.distributed.destroy_process_group()
