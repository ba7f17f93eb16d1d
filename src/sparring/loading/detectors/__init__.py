"""Other people's detectors, brought to the candidates of `core.dense`."""
