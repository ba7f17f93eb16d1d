"""From a weights file to a network's state.

The network is found by its tensors' names and shapes, in any nested entry and under any prefix.
Other tensors are left out with a warning. With `timm:`, `torchvision:` or a built-in network, the
head is built for the file's classes and nothing is downloaded. A saved folder also brings its
preprocessing and classes.

Of several sets of weights, the one that the file's own library takes is used: `state_dict` for
Lightning and MMEngine, the average for timm, and `ema` for Ultralytics. Otherwise `FILE:KEY` must
choose one, by an entry or a prefix such as `state_dict.student`; `FILE:` is the set with none.

A stored normalising layer is applied if the network has none. Any other stored mean and std stop
the run until `--mean` and `--std` are given, as `--mean 0 --std 1` if the network applies its own.

A checkpoint's pickle imports and calls nothing, and may unfold to at most 128 MiB plus 64 times its
size. `TORCH_FORCE_WEIGHTS_ONLY_LOAD=1` chooses torch's own reader.
"""
