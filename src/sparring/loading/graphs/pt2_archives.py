"""Reading a `.pt2` archive without the parts that `torch.export.load` would unpickle or evaluate.

torch unpickles sample inputs, tensor subclasses and custom objects without restriction, loads
compiled libraries, and evaluates size expressions and guards as Python. So it is handed a new
archive with only the graph, checked, and the raw tensors.
"""

import ast
import importlib
import io
import json
import re
import zipfile
from pathlib import Path
from typing import Any

import torch

from sparring.core.errors import InputError, damaged_file, first_line

_GRAPH = "models/model.json"
_SAMPLE_INPUTS = "data/sample_inputs/model.pt"
_TENSOR_TABLES = {  # each with the start of the names of its raw tensors
    "data/weights/model_weights_config.json": "weight_",
    "data/constants/model_constants_config.json": "tensor_",
}
_HEADERS = ("archive_format", "archive_version", "byteorder", ".data/version")
_OPERATOR = re.compile(r"(torch\.ops|_operator|math)(\.\w+)+|torch\.(sym_|_sym_)\w+")
_NAME = re.compile(r"[\w.\-]*")
_NAME_OR_NUMBER = re.compile(r"'([a-z]{1,2}\d+|[\d.e+-]+)'")  # in quotes
# Fields whose text torch writes into the Python source of the graph.
_NAME_KEYS = ("name", "as_name", "parameter_name", "buffer_name", "tensor_constant_name")
_ARITHMETIC = (
    *(ast.Expression, ast.Call, ast.keyword, ast.Name, ast.Load, ast.Constant, ast.Tuple),
    *(ast.BinOp, ast.UnaryOp, ast.Compare, ast.operator, ast.unaryop, ast.cmpop),
)


class _Unsafe(Exception):
    """Loading this part of the archive could run code."""


def read_program(path: Path) -> torch.export.ExportedProgram:
    """The exported program in `path`, on the CPU."""
    try:
        with zipfile.ZipFile(path) as archive:
            records = _plain_records(archive, path)
        if b"quantized_decomposed" in records[_GRAPH]:
            importlib.import_module("torch.ao.quantization.fx._decomposed")  # defines them
        clean = io.BytesIO()
        with zipfile.ZipFile(clean, "w") as archive:
            while records:
                name, content = records.popitem()
                archive.writestr(f"model/{name}", content)
        clean.seek(0)
        return torch.export.load(clean)
    except InputError:
        raise
    except _Unsafe as error:
        raise InputError(
            f"'{path}' holds {error}, and loading that could run any code. Export the model with "
            "plain tensors, or if you trust the file, load it in a factory: FILE.py:factory."
        ) from error
    except (zipfile.BadZipFile, json.JSONDecodeError, KeyError) as error:
        raise damaged_file(path, first_line(error, 80)) from error
    except Exception as error:
        raise InputError(
            f"torch {torch.__version__} cannot load '{path}' ({first_line(error)}). "
            "Export the model again with this version."
        ) from error


def _plain_records(archive: zipfile.ZipFile, path: Path) -> dict[str, bytes]:
    names = {name.split("/", 1)[-1]: name for name in archive.namelist()}
    if _GRAPH not in names and any(name.startswith("data/aotinductor/") for name in names):
        raise _Unsafe("a compiled library")
    if not all(name in names for name in (_GRAPH, *_TENSOR_TABLES)):
        raise InputError(
            f"'{path}' is not in the .pt2 format of today's torch; older ones store pickles. "
            "Save it again with torch.export.save."
        )
    records = {name: archive.read(names[name]) for name in _HEADERS if name in names}
    records[_SAMPLE_INPUTS] = b""
    for name in (_GRAPH, *_TENSOR_TABLES):
        content = json.loads(archive.read(names[name]), object_hook=_checked)
        records[name] = json.dumps(content).encode()
        for tensor in content["config"].values() if name in _TENSOR_TABLES else ():
            if tensor["use_pickle"] or not tensor["path_name"].startswith(_TENSOR_TABLES[name]):
                raise _Unsafe("a pickled object")
            record = f"{name.rpartition('/')[0]}/{tensor['path_name']}"
            records[record] = archive.read(names[record])
    return records


def _checked(fields: dict[str, Any]) -> dict[str, Any]:
    """One JSON object of the archive, refused or made harmless."""
    if "guards_code" in fields:
        fields["guards_code"] = []
    if fields.keys() == {"type", "index"}:  # a device, which this machine may lack
        return {"type": "cpu", "index": None}
    if "expr_str" in fields and not _is_arithmetic(fields["expr_str"]):
        raise _Unsafe("a size that is not plain arithmetic")
    for key in ("target", "as_operator"):
        if isinstance(fields.get(key), str) and not _OPERATOR.fullmatch(fields[key]):
            raise _Unsafe(f"a call to {fields[key][:60]!r}")
    names = [fields.get(key) for key in _NAME_KEYS] + (fields.get("forward_arg_names") or [])
    if any(isinstance(name, str) and not _NAME.fullmatch(name) for name in names):
        raise _Unsafe("a name that is not a plain word")
    for key in ("in_spec", "out_spec"):
        if re.search("__enum__|default_factory_module", str(fields.get(key, ""))):
            raise _Unsafe("an output type that imports a module")
    return fields


def _is_arithmetic(text: str) -> bool:
    """Whether `text` is like `Mul(Integer(2), Symbol('s0', integer=True))`."""
    for node in ast.walk(ast.parse(text, mode="eval")):
        if not isinstance(node, _ARITHMETIC):
            return False
        # SymPy's classes start with a capital; Python's built-in functions do not.
        if isinstance(node, ast.Name) and not re.fullmatch(
            r"[A-Z]\w*|[a-z]{1,2}\d+|floor|ceiling|oo|int_oo|true|false", node.id
        ):
            return False
        is_text = isinstance(node, ast.Constant) and isinstance(node.value, str | bytes)
        if is_text and not _NAME_OR_NUMBER.fullmatch(ast.unparse(node)):
            return False
    return True
