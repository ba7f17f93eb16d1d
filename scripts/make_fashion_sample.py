"""Write the bundled sample of Fashion-MNIST from Debian's package dataset-fashion-mnist.

Usage: python scripts/make_fashion_sample.py [FOLDER_OF_IDX_FILES]
"""

import gzip
import struct
import sys
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
SAMPLE_FOLDER = Path(__file__).parents[1] / "src" / "sparring" / "data" / "fashion_mnist"
IMAGES_PER_CLASS = {"train": 600, "t10k": 100}


def read_idx(path: Path) -> NDArray[np.uint8]:
    content = gzip.decompress(path.read_bytes())
    axes = content[3]
    shape = struct.unpack_from(f">{axes}I", content, 4)
    return np.frombuffer(content, np.uint8, offset=4 + 4 * axes).reshape(shape)


def write_idx(path: Path, array: NDArray[np.uint8]) -> None:
    header = struct.pack(f">HBB{array.ndim}I", 0, 0x08, array.ndim, *array.shape)
    path.write_bytes(gzip.compress(header + array.tobytes(), mtime=0))  # the same bytes each time


def main() -> None:
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else DEBIAN_FOLDER
    generator = np.random.default_rng(0)
    for split, count in IMAGES_PER_CLASS.items():
        images_file, labels_file = f"{split}-images-idx3-ubyte.gz", f"{split}-labels-idx1-ubyte.gz"
        images, labels = read_idx(folder / images_file), read_idx(folder / labels_file)
        by_class = [np.flatnonzero(labels == label) for label in range(10)]
        chosen = np.concatenate([generator.choice(rows, count, replace=False) for rows in by_class])
        generator.shuffle(chosen)
        write_idx(SAMPLE_FOLDER / images_file, images[chosen])
        write_idx(SAMPLE_FOLDER / labels_file, labels[chosen])


if __name__ == "__main__":
    main()
