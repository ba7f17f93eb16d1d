"""Labels: where they are, how they are written, and which of the model's classes they mean.

Numbers are indices from 0. Names are matched to the model's by name, synonym or WordNet id,
whatever the case, underscores or hyphens. If the model has no names, they are numbered in sorted
order, as by torchvision's `ImageFolder`. An unknown or ambiguous label is an error, except in
`predict`. Pascal VOC's names find COCO's, and the reverse.

Before any work, the model's answers on up to 256 images are scored under the other likely
numberings, and in `audit` and `predict` under any order of the classes. If one is clearly better,
the run stops and names the `--label-shift`, `--class-order` or `--classes` to give. A few images of
each class, or one class alone, cannot show that.

`--classes` takes a name a line (`sea lion`, or `n01440764 tench, Tinca tinca`), a table numbered
from 0 (`0,tench`), or JSON: a list, a dict either way round, or a `config.json` with `id2label`.
"""
