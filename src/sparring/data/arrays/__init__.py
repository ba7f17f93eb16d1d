"""Images that are the rows of an array: in memory, NumPy's files, IDX, CIFAR and smallNORB.

- Images are N x C x H x W, N x H x W x C, N x H x W or flattened grey squares. Integers run from 0
  to 255 and floats from 0 to 1; normalised images are refused. So is another size than the model's,
  unless `--size` is given or the model has its own preprocessing.
- Labels are indices, a column of them, one-hot rows or names. An `.npz` has `x`, `y` and perhaps
  `client`. A Dataset gives `(image, label)` or a dict with those keys.
- Labels in a second file (`.npy`, `.npz` or a table) are found by name: `y_test.npy` for
  `X_test.npy`, `pets_labels.npy` for `pets.npy`, or `labels.npy` if the lengths agree.
- IDX and smallNORB files may be gzipped. smallNORB gives both cameras' images, left then right.
- CIFAR-10 and CIFAR-100 open in both versions, from torchvision's root, the folder or one file.
  `--label-column coarse_labels` gives the 20 classes of the Python version.
- No pickled code is run, so object arrays are refused. Compressed data and Parquet row groups are
  unpacked into a temporary file, for which `TMPDIR` must have room.
"""
