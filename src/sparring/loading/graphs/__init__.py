"""Models that are stored graphs: ONNX, `.pt2` and TorchScript."""
