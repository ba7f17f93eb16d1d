"""The folder that a training writes, which is a MODEL.

A built-in, timm, torchvision or transformers network opens by its name or configuration, offline,
and runs no code from the folder. Settings that act only in training, such as `drop_path_rate`,
return to their defaults. Any other network opens through `model.onnx`, and trains further as
`FILE.py:factory --weights FOLDER`.

`model.safetensors` is the bare network's `state_dict()`, so the mean and std in `model.json` are
yours to apply. Load it in training mode, as adapters are saved unmerged. `python standalone.py
IMAGE...` runs the model with no Sparring installed; in Python it is `load()(prepare(path))`.
Whoever has `trained_on.safetensors` can tell whether an image was trained on, and the model opens
without it.
"""
