"""KServe's own server on loopback: a linear model of bytes. It has an environment of its own."""

import socket
import sys
from pathlib import Path

import kserve
import numpy as np
from kserve.protocol.rest.server import RESTServer


class Linear(kserve.Model):
    def __init__(self, name):
        super().__init__(name)
        self.weights, self.ready = dict(np.load("weights.npz")), True

    def get_input_types(self):
        return [{"name": "image", "datatype": "UINT8", "shape": [-1, 6, 6, 3]}]

    def predict(self, payload, headers=None):
        x = payload.inputs[0].as_numpy().transpose(0, 3, 1, 2) / 255
        answer = (x.reshape(len(x), -1) @ self.weights["weight"].T + self.weights["bias"]).astype(
            "f"
        )
        kind = "FP32"
        if self.name == "names":
            answer, kind = np.array([f"class {i}" for i in answer.argmax(1)], object), "BYTES"
        output = kserve.InferOutput("y", list(answer.shape), kind)
        output.set_data_from_numpy(answer, binary_data=False)
        return kserve.InferResponse(payload.id, self.name, [output])


server = kserve.ModelServer(enable_grpc=False)
for name in ("scores", "names"):
    server.register_model(Linear(name))
listener = socket.create_server(("127.0.0.1", 0))
Path(sys.argv[1]).write_text(f"{listener.getsockname()[1]}\n")
rest = RESTServer("kserve.model_server:app", server.dataplane, server.model_repository_extension, 0)
rest.run([listener])
