"""`standalone.py`: a script beside a saved model that runs it with no Sparring installed.

Whatever it needs of Sparring's own code is copied into it, so the two cannot drift apart. Sparring
itself never runs the script.
"""

import ast
import importlib
import inspect
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from graphlib import TopologicalSorter
from string import Template

from sparring.core.model import Model
from sparring.loading.built_in import BUILT_IN
from sparring.loading.hubs import torchvision_models
from sparring.loading.saved.architectures import DETECTOR, own_network
from sparring.loading.saved.model_json import Description

_SCRIPT = Template('''\
"""Runs the model in this folder, with no Sparring: python standalone.py IMAGE...

It needs NumPy, Pillow, torch and $packages.
"""

$imports


HERE = Path(globals().get("__file__", "standalone.py")).parent


def load(folder=HERE):
    """A function from N x C x H x W images in [0, 1] to the network's own outputs."""
$load


def prepare(*files):
    """Picture files as the model takes them: N x C x H x W, float32 in [0, 1]."""
    preprocessing = $preprocessing
    images = ($fitted for x in map(as_viewed, map(Image.open, files)))
    return torch.stack([torch.tensor(x) / (255 if x.dtype == np.uint8 else 1) for x in images])


$definitions


if __name__ == "__main__" and sys.argv[1:]:
    names = json.loads((HERE / "model.json").read_bytes())["classes"]["names"]
    with torch.no_grad():
        model = load()
        for file in sys.argv[1:]:
            outputs = model(prepare(file))
            print(file, $answer)
''')
_FROM_WEIGHTS = Template("""\
    weights = load_file(Path(folder, "model.safetensors"))
    network = $network$pooler
    network.load_state_dict(weights)
    network.eval()
    mean, std = (torch.tensor(each).view(-1, 1, 1) for each in ($mean, $std))
    return lambda x: $read(network(((x - mean) / std)$flip$resample))""")
_FROM_GRAPH = """\
    session = onnxruntime.InferenceSession(str(Path(folder, "model.onnx")))
    name, keys = session.get_inputs()[0].name, [each.name for each in session.get_outputs()]

    def model(x):  # the graph applies the mean and std itself
        outputs = list(map(torch.from_numpy, session.run(None, {name: x.numpy()})))
        return outputs[0] if len(keys) == 1 else dict(zip(keys, outputs))

    return model"""
# For a name: what to take in its place, and a definition to follow that.
_STAND_INS = {
    ("sparring.nets.capsules.routing", "route"): (  # kernels give way to their plain reference
        [("sparring.nets.capsules.reference", "route")],
        "def route(learned, wiring, fused, plain=route):\n    return plain(learned, wiring)",
    ),
}


def standalone_script(saved: Description, model: Model) -> str:
    """For a folder with a known architecture, or else with an ONNX graph."""
    source = _Source()
    source.imports |= {"import json", "import sys", "import torch", "from pathlib import Path"}
    source.take("sparring.data.resizing", "fit")
    source.take("sparring.data.image_files", "as_viewed")
    source.take("sparring.core.preprocessing", "Preprocessing")
    if saved.architecture is None:
        source.imports.add("import onnxruntime")
        load, packages = _FROM_GRAPH, ["onnxruntime"]
    else:
        source.imports.add("from safetensors.torch import load_file")
        network, libraries = _building(saved, model, source.take)
        source.imports |= {f"import {each}" for each in libraries}
        packages = ["safetensors", *libraries]
        if is_transformer := "transformers" in libraries:
            source.take("sparring.core.outputs", "find_tensor")
        load = _FROM_WEIGHTS.substitute(
            network=network,
            mean=saved.mean or [0.0],
            std=saved.std or [1.0],
            flip=".flip(1)" * saved.blue_first,
            resample=", interpolate_pos_encoding=True" * bool(is_transformer and saved.image_size),
            read="find_tensor" * is_transformer,
            pooler="\n    network.pooler = None"
            * (getattr(own_network(model), "pooler", 1) is None),
        )
    answer = "outputs"
    if model.task.chance() is not None:
        one = f"int(outputs > {0.5 * saved.probabilities}) if outputs.numel() == 1"
        answer = f"names[{one} else outputs.argmax()]"
    fitted = "fit(x, preprocessing)"
    if saved.preprocessing.cuts_padding:  # the network takes each image at its own size
        fitted += "[np.s_[:, *map(slice, _size_within(*x.shape[1:], preprocessing))]]"
    return _SCRIPT.substitute(
        packages=" and ".join(packages),
        imports="\n".join(sorted(source.imports, key=lambda line: (line[0] == "f", line))),
        load=load,
        preprocessing=repr(saved.preprocessing),
        definitions="\n\n\n".join(source.definitions()),
        fitted=fitted,
        answer=answer,
    )


def _building(
    saved: Description, model: Model, take: Callable[[str, str], None]
) -> tuple[str, list[str]]:
    """An expression for the network with random weights, and the libraries that it names."""
    (library, _, name), network = str(saved.architecture).partition(":"), own_network(model)
    shape, outputs = saved.preprocessing, saved.outputs or len(saved.classes)

    def call(function: str, *first: object, **given: object) -> str:
        words = [*map(repr, first), *(f"{key}={value!r}" for key, value in given.items())]
        return f"{function}({', '.join(words)})"

    if library == "timm":
        size = {"img_size": saved.image_size} if saved.image_size else {}
        outputs *= (saved.config or {}).get("head") is not False
        sizes = {"num_classes": outputs, "in_chans": shape.channels}
        return call("timm.create_model", name, **sizes, **size), ["timm"]
    fields = 'json.loads(Path(folder, "model.json").read_bytes())["config"]'
    if saved.architecture == DETECTOR:
        take("sparring.loading.saved.layers", "rebuilt")
        return f"rebuilt({fields})", [library]
    if library == "torchvision":
        side = (saved.image_size or shape.size)[0]
        own = torchvision_models.settings_for(name, network.state_dict(), side)
        return call("torchvision.models.get_model", name, num_classes=outputs, **own), [library]
    if library == "hf":
        kind = f"transformers.{type(network).__name__}"
        return f"{kind}({kind}.config_class.from_dict({fields})).float()", ["transformers"]
    take(BUILT_IN[library].__module__, BUILT_IN[library].__name__)
    config = {key: value for key, value in (saved.config or {}).items() if value is not None}
    backbone = config.pop("backbone", None)
    sizes = {"channels": shape.channels, "classes": outputs}
    built = call(BUILT_IN[library].__name__, **sizes, size=shape.size, **config)
    if backbone is None:
        return built, []
    features = call("timm.create_model", backbone, features_only=True, in_chans=shape.channels)
    return f"{built[:-1]}, backbone={features})", ["timm"]


class _Source:
    """Definitions from Sparring's modules, with all those that they name."""

    def __init__(self) -> None:
        self.imports: set[str] = set()
        self._texts: dict[str, dict[int, str]] = defaultdict(dict)  # by module and first line
        self._needs: dict[str, list[str]] = defaultdict(list)  # the modules that each imports
        self._taken: set[tuple[str, str]] = set()

    def definitions(self) -> list[str]:
        """In the order in which Python would have run them."""
        order = TopologicalSorter(self._needs).static_order()
        return [text for module in order for _, text in sorted(self._texts[module].items())]

    def take(self, module: str, name: str, by: str = "") -> None:
        self._needs[by] += [module] * (by != module)
        if (module, name) in self._taken:
            return
        self._taken.add((module, name))
        if stand_in := _STAND_INS.get((module, name)):
            for other in stand_in[0]:
                self.take(*other, by=module)
            self._texts[module][0] = stand_in[1]
            return
        lines, statements = _parsed(module)
        for node in statements:
            if isinstance(node, ast.Import | ast.ImportFrom):
                self._take_import(node, name, module)
            elif name in _defined_by(node):
                for used in (each.id for each in ast.walk(node) if isinstance(each, ast.Name)):
                    self.take(module, used, by=module)
                first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
                self._texts[module][first] = "\n".join(lines[first - 1 : node.end_lineno])

    def _take_import(self, node: ast.Import | ast.ImportFrom, name: str, by: str) -> None:
        for alias in (each for each in node.names if name == (each.asname or each.name)):
            if isinstance(node, ast.Import):
                self.imports.add(f"import {ast.unparse(alias)}")
            elif str(node.module).startswith("sparring"):
                self.take(str(node.module), alias.name, by)
            else:
                self.imports.add(f"from {node.module} import {ast.unparse(alias)}")


@cache
def _parsed(module: str) -> tuple[list[str], list[ast.stmt]]:
    text = inspect.getsource(importlib.import_module(module))
    return text.splitlines(), ast.parse(text).body


def _defined_by(node: ast.stmt) -> set[str]:
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return {node.name}
    targets = [node.target] if isinstance(node, ast.AnnAssign) else getattr(node, "targets", ())
    return {each.id for own in targets for each in ast.walk(own) if isinstance(each, ast.Name)}
