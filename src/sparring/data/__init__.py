"""From files, arrays and Datasets to batches of images with stable positions.

Training takes the split `train`, and everything else the first of `test`, `val` and `validation`
that has labels. Splits may be folders, files (`test.csv`, Parquet shards), arrays (`x_test`,
`y_test`) or a column `split`. An image's index is its position in the whole of DATA, with
files in natural order. With one seed, a larger `--limit` contains the smaller sample.

JPEG, PNG, BMP, GIF, PPM, TIFF, WebP, JPEG 2000 and AVIF load upright by their EXIF tag, on white
where transparent, and at full precision if 16-bit grey. Colour profiles are not applied, and hidden
files are passed over. Images reach the model's size in its own way, by default torchvision's resize
and centre crop. If every image of the source has that size already, all are taken as final. A
built-in network takes the commonest size. `--fit letterbox` pads with a grey of 114/255.
"""

from sparring.data.formats import open_source
from sparring.data.images import Images
from sparring.data.labels.class_names import read_class_names
from sparring.data.labels.options import LabelOptions
from sparring.data.source import Source

__all__ = ["Images", "LabelOptions", "Source", "open_source", "read_class_names"]
