"""The float twin of a quantised model: its own weights and limits, without its rounding.

It is made from onnxruntime's QDQ, QOperator and dynamic forms; from `torch.ao`'s static and dynamic
ones, as a module or TorchScript; and from torchao's `quantize_` and PT2E. A model that branches on
its values, or has a quantised recurrent layer, gets no twin.

An image that holds on the twin by less than three times its rounding error is searched again on the
quantised scores. Of tied scores the first wins. A dynamic model takes its scales from the whole
batch, so it is asked about one image at a time.
"""
