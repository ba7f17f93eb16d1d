"""Finding one network's weights in a file that may hold several sets, and much else."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import safetensors
import torch
from torch import Tensor, nn

from sparring.core.errors import InputError, Note, damaged_file, first_line
from sparring.loading.configuration import Configuration, Opened
from sparring.loading.digests import digest_of_module
from sparring.loading.file_kinds import FileKind, kind_of, split_key
from sparring.loading.options import LoadOptions
from sparring.loading.weights.pickles import unpickle
from sparring.loading.weights.state_dicts import State, listed, load_weights, missing_from
from sparring.loading.weights.stored_normalisation import (
    Normaliser,
    normalisers_in,
    with_normaliser,
)

# Who reads a file that has these top-level entries, and the one that it takes, which is the first.
_CONVENTIONS = (
    ("Lightning", "state_dict", "pytorch-lightning_version"),
    ("Lightning", "state_dict", "current_model_state"),
    ("MMEngine", "state_dict", "ema_state_dict", "meta"),
    ("timm", "state_dict_ema", "state_dict"),
    ("timm", "state_dict_ema", "model"),
    ("timm", "model_ema", "state_dict"),
    ("timm", "model_ema", "model"),
    ("Ultralytics", "ema", "model", "updates"),
)
_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod)\.")
_AVERAGED = re.compile(r"(?<![a-z])(ema|swa|averaged?|shadow)(?![a-z])", re.IGNORECASE)
_FOR_TRAINING = re.compile(r"loss|crit|metric|aux|teacher|^b?ce$|^xent$|^nll$", re.IGNORECASE)
_COUNTERS = ("num_batches_tracked", "total_ops", "total_params")
_LAYER_PART = re.compile(r"\.(weight|bias|running_mean)|token|embed|gamma|lora_")
_HEAD = re.compile(r"(head|classifier|fc|linear)\w*(\.\d+)?\.weight")

NOTE_CODES = ("weights-chosen", "weights-left-over", "stored-normalisation")


@dataclass(frozen=True)
class Found:
    """A network's weights under its own names, with any others that tell of more layers."""

    state: State = field(default_factory=dict)
    source: object = None
    notes: tuple[Note, ...] = ()
    normalisers: tuple[Normaliser, ...] = ()

    def configure(
        self, stated: Configuration, network: nn.Module, options: LoadOptions
    ) -> Configuration:
        """`stated`, with what the file adds to it."""
        stated = replace(stated, notes=(*stated.notes, *self.notes))
        return with_normaliser(stated, self.normalisers, network, options)

    def opened(
        self, network: nn.Module, stated: Configuration, options: LoadOptions, **more: Any
    ) -> Opened:
        """A network that Sparring has built, and given these weights."""
        stated = self.configure(stated, network, options)
        return Opened(network.eval().to(options.device), digest_of_module(network), stated, **more)


@dataclass(frozen=True)
class Checkpoint:
    source: object  # the file, for messages
    tensors: State  # nested entries have dotted names
    key: str | None = None  # of FILE:KEY
    entries: Collection[object] = ()  # the top-level keys
    numbers: Mapping[str, Any] = field(default_factory=dict)

    def load_into(self, network: nn.Module) -> Found:
        found = self.find(network)
        load_weights(network, found.state, self.source)
        return found

    def find(self, network: nn.Module, *, any_head: bool = False, renamed: bool = False) -> Found:
        """`any_head` allows other numbers of outputs; `renamed`, names that the caller maps."""
        own = {name: t for name, t in network.state_dict().items() if isinstance(t, Tensor)}
        scope = self._scope()
        sets = self._sets(own, scope, any_head)
        if not sets:
            return Found({name: self.tensors[name] for name in scope}, self.source)
        if renamed:  # the tensors under older names belong to their sets too
            for stored in scope:
                prefix = max((p for p in sets if stored.startswith(p)), key=len, default=None)
                name = stored.removeprefix(prefix or "")
                if prefix is not None and _is_layer(name, network):
                    sets[prefix][name] = stored
        library, entry = self._convention(sets)
        if not renamed and missing_from(next(iter(sets.values())), own):
            prefix, note = next(iter(sets)), None  # it will be refused for what it lacks
        else:
            prefix, note = self._choose(sets, library, entry)

        # Other copies of the network are no leftovers, even where KEY has ruled them out.
        copies = self._sets(own, self.tensors, any_head) | sets if self.key else sets
        used = {name for names in copies.values() for name in names.values()}
        rest = {name: tensor for name, tensor in self.tensors.items() if name not in used}
        state = {name: self.tensors[stored] for name, stored in sets[prefix].items()}
        normalisers = normalisers_in({**self.numbers, **rest})
        for name in {name for each in normalisers for name in each.names}:
            rest.pop(name, None)
        inside = normalisers_in(state)  # which the network applies itself
        normalisers = tuple(
            each for each in normalisers if not any(each.equals(n.mean, n.std) for n in inside)
        )
        if self.key is None and (renamed or not missing_from(state, own)):
            self._refuse_averages(prefix, {n: rest[n] for n in rest if n.startswith(entry)}, state)
        for name in list(rest):
            if name.startswith(prefix) and _is_layer(name.removeprefix(prefix), network):
                state[name.removeprefix(prefix)] = rest.pop(name)
            elif self.key is None and _follows(name, rest[name], prefix, own):
                state[name] = rest.pop(name)

        notes = [("weights-chosen", note)] if note else []
        if rest:
            message = (
                f"The weights file holds {len(rest)} tensor{'s' * (len(rest) > 1)} that the "
                f"network has no place for, left out here: {listed(rest, 4)}."
            )
            notes.append(("weights-left-over", message))
        return Found(state, self.source, tuple(notes), normalisers)

    def _scope(self) -> list[str]:
        """The names that KEY leaves: those that start with it, or else those that contain it."""
        if not self.key:
            return list(self.tensors)
        names = [name for name in self.tensors if name.startswith(f"{self.key}.")]
        if names := names or [name for name in self.tensors if f".{self.key}." in name]:
            return names
        known = listed({name.partition(".")[0] for name in self.tensors if "." in name}, 8)
        raise InputError(f"'{self.source}' has no weights under '{self.key}'. It has: {known}.")

    def _sets(
        self, own: State, scope: Collection[str], any_head: bool
    ) -> dict[str, dict[str, str]]:
        """The prefixes under which `own` fits best, each with the stored name of every tensor."""

        def misfit(names: dict[str, str]) -> tuple[int, int]:
            shapes = [(own[name], self.tensors[stored]) for name, stored in names.items()]
            return len(missing_from(names, own)), sum(
                not nn.parameter.is_lazy(mine) and mine.shape[any_head:] != its.shape[any_head:]
                for mine, its in shapes
            )

        exact: dict[str, dict[str, str]] = defaultdict(dict)
        unwrapped: dict[str, dict[str, str]] = defaultdict(dict)
        plain = {_WRAPPERS.sub("", name): name for name in own}
        for stored in scope:
            for start in (0, *(dot.end() for dot in re.finditer(r"\.", stored))):
                prefix, name = stored[:start], stored[start:]
                if name in own:
                    exact[prefix][name] = stored
                if not _WRAPPERS.match(name) and (bare := _WRAPPERS.sub("", name)) in plain:
                    unwrapped[prefix][plain[bare]] = stored
        ranked = [(misfit(n), prefix, n) for way in (unwrapped, exact) for prefix, n in way.items()]
        best = min((rank for rank, _, _ in ranked), default=None)
        # A wrapper's name can give one set two prefixes.
        sets = {frozenset(n.values()): (prefix, n) for rank, prefix, n in ranked if rank == best}
        return dict(sorted(sets.values(), key=lambda found: len(found[0])))

    def _convention(self, prefixes: Collection[str]) -> tuple[str | None, str]:
        """The library whose file this is, and the prefix of the entry that it takes."""
        for library, entry, *marks in _CONVENTIONS if self.key is None else ():
            is_theirs = all(name in self.entries for name in (entry, *marks))
            if is_theirs and any(prefix.startswith(f"{entry}.") for prefix in prefixes):
                return library, f"{entry}."
        return None, ""

    def _choose(
        self, sets: dict[str, dict[str, str]], library: str | None, entry: str
    ) -> tuple[str, str | None]:
        """The prefix to take, and a note where that was a choice."""
        prefixes = [prefix for prefix in sets if prefix.startswith(entry)]
        if self.key is not None:
            named = [p for p in sets if f".{_key(p)}".endswith(f".{self.key}")]
            prefixes = [p for p in named if _key(p) == self.key] or named or prefixes
        first = prefixes[0]
        others = [prefix for prefix in sets if not self._equal(sets, first, prefix)]
        if set(others) & set(prefixes):
            raise self._unsettled(prefixes)
        if not others and self.key is None:
            return first, None
        reason = f"as {library} does" if library else "as --weights asks"
        note = f"The weights under '{_key(first)}' were taken, {reason}."
        if others:
            keys = ", ".join(f"'{_key(prefix)}'" for prefix in others)
            note += f" The file holds other weights under {keys}: choose with --weights FILE:KEY."
        return first, note

    def _equal(self, sets: dict[str, dict[str, str]], one: str, other: str) -> bool:
        return one == other or all(
            name in sets[other]
            and torch.equal(self.tensors[stored], self.tensors[sets[other][name]])
            for name, stored in sets[one].items()
            if not name.endswith(_COUNTERS)
        )

    def _refuse_averages(self, prefix: str, rest: State, state: State) -> None:
        """An average may be stored without buffers or names, and is a second set all the same."""
        averaged = [name for name in rest if _AVERAGED.search(name)]
        size = sum(rest[name].numel() for name in averaged)
        if averaged and 2 * size > sum(tensor.numel() for tensor in state.values()):
            raise InputError(
                f"'{self.source}' also holds averaged weights, in a form that does not load "
                f"({listed(averaged, 2)}). Save the averaged model's state_dict(), or take the "
                f"others with --weights {self.source}:{_key(prefix)}"
            )

    def _unsettled(self, prefixes: list[str]) -> InputError:
        keys = [_key(prefix) for prefix in prefixes]
        if len(set(keys)) < len(keys):
            keys = [prefix.removesuffix(".") for prefix in prefixes]
        return InputError(
            f"'{self.source}' holds {len(keys)} sets of weights for this network, and nothing "
            f"says which is the model: {', '.join(map(repr, keys))}. "
            f"Choose one, as in --weights {self.source}:{keys[-1]}"
        )


def read_checkpoint(weights: Path) -> Checkpoint:
    """A safetensors file or a torch checkpoint, named as FILE or FILE:KEY."""
    path, key = split_key(weights)
    if not path.is_file():
        raise InputError(f"There is no weights file '{path}'. Check the path.")
    kind = kind_of(path)
    if kind is FileKind.SAFETENSORS:
        try:
            with safetensors.safe_open(path, "pt") as file:
                # Cloned, as the tensors would follow later changes to the mapped file.
                state = {name: file.get_tensor(name).clone() for name in list(file.keys())}
        except safetensors.SafetensorError as error:
            raise damaged_file(path, first_line(error, 80)) from error
        return Checkpoint(path, state, key)
    if kind is FileKind.OTHER:
        raise InputError(f"'{path}' is not a weights file. Give safetensors or a torch checkpoint.")
    if kind not in (FileKind.CHECKPOINT, FileKind.PICKLED_MODULE):
        raise InputError(f"'{path}' is a whole model. Give it as MODEL, without --weights.")
    found, entries = unpickle(path)
    state = {name: leaf for name, leaf in found.items() if isinstance(leaf, Tensor)}
    if kind is FileKind.PICKLED_MODULE and ("_modules" in entries or not state):
        raise InputError(
            f"'{path}' holds a whole pickled model, whose code Sparring never runs. "
            "Save only its weights: torch.save(model.state_dict(), FILE)."
        )
    if all(name.isdigit() or not name for name in state):
        raise InputError(f"'{path}' holds no named weights. Save the model's state_dict().")
    numbers = {name: leaf for name, leaf in found.items() if name not in state}
    return Checkpoint(path, state, key, list(entries), numbers)


def built_for(
    checkpoint: Checkpoint, build: Callable[[int], nn.Module], usual_count: int
) -> tuple[nn.Module, int, Found]:
    """A loaded network, built for as many classes as the stored head has; and that count."""
    module, count = build(usual_count), usual_count
    own, found = module.state_dict(), checkpoint.find(module, any_head=True)
    counts = {
        len(tensor)
        for key, tensor in found.state.items()
        if key in own
        and tensor.ndim > 1  # a long bias alone would cost the file far less than the head
        and own[key].shape == (usual_count, *tensor.shape[1:])
        and len(tensor) != usual_count
    }
    if len(counts) == 1:
        count = counts.pop()
        module = build(count)
    load_weights(module, found.state, found.source)
    return module, count, found


def _key(prefix: str) -> str:
    """The KEY that names a prefix."""
    return re.sub(r"((?<![^.])(module|_orig_mod)\.)+$", "", prefix).removesuffix(".")


def _is_layer(name: str, network: nn.Module) -> bool:
    """Whether a tensor among the network's own shows that it was saved from another."""
    child, dot, _ = name.partition(".")
    if name.endswith(_COUNTERS):
        return False
    if dot and (child.isdigit() or child in dict(network.named_children())):
        return True
    return bool(_LAYER_PART.search(f".{name}")) and not (dot and _FOR_TRAINING.search(child))


def _follows(name: str, tensor: Tensor, prefix: str, own: State) -> bool:
    """Whether a tensor beside the network is a layer that it was chained to."""
    owner, _, child = _key(prefix).rpartition(".")
    if not child or not name.startswith(f"{owner}." if owner else ""):
        return False
    name = name[len(owner) :].removeprefix(".")
    if child.isdigit():
        return bool(re.fullmatch(r"\d+\.(.*\.)?weight", name))
    outputs = [t.shape[:1] for t in own.values() if not nn.parameter.is_lazy(t) and t.ndim > 1]
    return bool(_HEAD.fullmatch(name)) and [tensor.shape[1:2]] == outputs[-1:]
