"""From a MODEL string or a module to a `Model`, into training, and back to a folder or a file.

A model gets float32 N x C x H x W images in [0, 1]. It may return logits, log-probabilities or
probabilities, as a tensor, an array, a tuple's first item, a dict's entry or `.logits`. A single
logit stands for two classes. A segmenter's map may have its classes first or last, at most 255 of
them, and is enlarged bilinearly if it is smaller than the image.

A factory takes no arguments and returns a module, and its file may import its siblings. A module
from Python is never changed. One with no configuration is tried at the data's shape and then at the
usual sizes, so give `--size` to a model that runs at any. A timm or torchvision network with
weights from elsewhere runs at the images' own size if it is right significantly more often there.
At another `--size`, a timm or transformers ViT resamples its position embeddings.

`hf:REPO@REVISION` and `timm:hf-hub:REPO@REVISION` name a revision. An encoder's embedding is its
pooled output, its projected image features, or what its last layer would be given.
"""

from sparring.loading.devices import choose_device
from sparring.loading.graphs.onnx_export import to_onnx
from sparring.loading.graphs.onnx_files import training_stated_in
from sparring.loading.heads import with_new_head
from sparring.loading.load import load_model
from sparring.loading.saved.folder import save_model
from sparring.loading.trainable import renewed, trainable_copy

__all__ = [
    "choose_device",
    "load_model",
    "renewed",
    "save_model",
    "to_onnx",
    "trainable_copy",
    "training_stated_in",
    "with_new_head",
]
