"""Telling from its name what a column holds, in a table, a Parquet file or a Dataset's dict."""

import re
from collections.abc import Collection, Sequence

from sparring.data.labels.options import LabelOptions
from sparring.data.labels.parsing import UnknownLabelsError

SURE_LABEL_COLUMNS = (
    *("label", "labels", "truelabel", "class", "classname", "classid", "target", "category"),
)
LABEL_COLUMNS = (*SURE_LABEL_COLUMNS, "trueclass", "groundtruth", "gt", "ytrue", "predictionstring")
CLIENT_COLUMNS = ("client", "clients", "clientid")
_LABEL_WORDS = {"label", "labels", "class", "cls", "category"}
# Beside a word above, these leave it the true class, as 'predicted' or 'confidence' would not.
_PLAIN_WORDS = {"id", "idx", "index", "name", "no", "num", "number", "code", "image", "img"}
_TRUTH_WORDS = {"true", "gt", "ground", "truth", "actual", "correct", "fine", "object"}
_BOOKKEEPING = re.compile(
    r"|unnamed0|client(s|id)?|split|url|"
    r"(image|img|file)?(id|idx|index|width|height|(file)?path|filename)|(image|img)name"
)


def column_key(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def find_column(header: Sequence[str], names: Sequence[str]) -> int | None:
    """The place of the first of `names` in `header`, whatever its case, spaces and underscores."""
    keys = list(map(column_key, header))
    return next((keys.index(name) for name in names if name in keys), None)


def words_in(name: str) -> list[str]:
    """'TrueLabel', 'true_label' and 'true label' all give 'true' and 'label'."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def find_label_column(header: Sequence[str]) -> int | None:
    """The column with a usual name, or else the only one with a name such as 'category_id'."""
    usual = LABEL_COLUMNS if find_column(header, ["x"]) is not None else (*LABEL_COLUMNS, "y")
    if (place := find_column(header, usual)) is not None:
        return place
    places = [
        place
        for place, words in enumerate(map(set, map(words_in, header)))
        if words & _LABEL_WORDS and words <= _LABEL_WORDS | _PLAIN_WORDS | _TRUTH_WORDS
    ]
    return places[0] if len(places) == 1 else None


def is_bookkeeping(name: str) -> bool:
    """Whether a column of this name surely holds no labels."""
    return _BOOKKEEPING.fullmatch(column_key(name)) is not None


def find_given(header: Sequence[str], given: str) -> int | None:
    """The column that the user names, or gives by its position from 1."""
    if given in header:
        return header.index(given)
    if re.fullmatch(r"[0-9]{1,9}", given) and 1 <= int(given) <= len(header):
        return int(given) - 1
    return find_column(header, [column_key(given)]) if column_key(given) else None


def given_column(header: Sequence[str], given: str, flag: str, source: object) -> int:
    if (place := find_given(header, given)) is None:
        raise UnknownLabelsError(
            f"{source} has no column '{given}'. Give {flag} one of {listed(header)}."
        )
    return place


def given_name(names: Sequence[str], given: str, flag: str, source: object) -> str:
    return names[given_column(names, given, flag, source)]


def choose_labels(
    names: Sequence[str],
    images: Collection[str],
    options: LabelOptions,
    source: object,
    usual: Sequence[str],
) -> str | None:
    """Which of a Parquet file's columns, or a dict's keys, has the labels.

    `images` hold none. The `usual` names of this form go before those of tables.
    """
    if options.label_column is not None:
        return given_name(names, options.label_column, "--label-column", source)
    others = [name for name in names if name not in images and not is_bookkeeping(name)]
    if options.no_labels or not others:
        return None
    place = find_column(others, list(map(column_key, usual)))
    if place is None and (place := find_label_column(others)) is None:
        raise unknown_labels(source, others)
    return others[place]


def unknown_labels(source: object, columns: Sequence[str]) -> UnknownLabelsError:
    return UnknownLabelsError(
        f"Nothing says which column of {source} holds the labels. It has {listed(columns)}. "
        "Name one with --label-column, or give --no-labels."
    )


def listed(names: Sequence[str], most: int = 12) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(f"'{name[:40]}'" for name in names[:most]) + more
