"""Models that are stored graphs: ONNX, `.pt2` and TorchScript.

Verdicts come from the file itself, for ONNX through onnxruntime on the CPU. Gradients come from a
PyTorch graph that is used only if it matches the file within 0.1% of the largest score (2% in half
precision). Otherwise `.pt2` and TorchScript run as they are, and ONNX has no gradients.

Any batch size, layout and input type will do; uint8 is `round(255 x)`. Of several ONNX outputs, the
one named like `logits`, `scores` or `probabilities` is read, or else the first. Class names come
from the metadata `names`, `class_names`, `classes`, `labels`, `id2label` or `categories`.

A flat colour input is ordered as the ONNX graph's first `Reshape` unfolds it, or by `--flat-order`.
Otherwise it goes channel by channel, unless the model's gradients speak against that: it is then
refused. Where they cannot tell, as in an untrained or unconverted model, the report warns.

An exported file takes `images`, float32 N x C x H x W in [0, 1], and normalises them itself. Its
metadata has the classes under `names`, and the resize and crop under `sparring.preprocessing`. From
a training's folder it also has `sparring.training`: the size and one hash of the whole training
data, by which an audit on that very data is noticed. The file is written only if onnxruntime agrees
with the model. A model that is random, branches on its values or exceeds 2 GB is refused.
"""
