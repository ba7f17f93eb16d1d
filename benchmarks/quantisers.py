"""The usual ways to quantise a network, each with its library's defaults. Tests use them too.

Each takes a float module, images to calibrate on and a folder, and returns a MODEL.
"""

import copy
from functools import partial

import torch
from torch.ao import quantization


def _onnx(form, network, x, folder, **settings):
    from onnxruntime import quantization as q

    source, file = folder / "float.onnx", folder / f"{form}.onnx"
    axes = {"x": {0: "n"}}
    torch.onnx.export(network, x[:1], source, input_names=["x"], dynamic_axes=axes, dynamo=False)

    class Samples(q.CalibrationDataReader):
        feeds = ({"x": image[None].numpy()} for image in x)

        def get_next(self):
            return next(self.feeds, None)

    if form == "dynamic":
        q.quantize_dynamic(source, file, weight_type=q.QuantType.QUInt8, **settings)
    else:
        q.quantize_static(source, file, Samples(), q.QuantFormat[form], **settings)
    return file


def qoperator(network, x, folder, **settings):
    from onnxruntime.quantization import QuantType

    return _onnx("QOperator", network, x, folder, activation_type=QuantType.QUInt8, **settings)


def eager(network, x, folder):
    network = quantization.QuantWrapper(copy.deepcopy(network)).eval()
    network.qconfig = quantization.get_default_qconfig(torch.backends.quantized.engine)
    network = quantization.prepare(network)
    network(x)
    return quantization.convert(network)


def fx(network, x, folder):
    from torch.ao.quantization.quantize_fx import convert_fx, prepare_fx

    mapping = quantization.get_default_qconfig_mapping(torch.backends.quantized.engine)
    network = prepare_fx(copy.deepcopy(network), mapping, (x,))
    network(x)
    return convert_fx(network)


def dynamic(network, x, folder):
    return quantization.quantize_dynamic(network)


def torchscript(quantise, network, x, folder, frozen=False):
    script = torch.jit.trace(quantise(network, x, folder).eval(), x[:2])
    (torch.jit.freeze(script) if frozen else script).save(folder / "int8.pt")
    return folder / "int8.pt"


def torchao(config, network, x, folder):
    from torchao import quantization as q

    network = copy.deepcopy(network)
    q.quantize_(network, getattr(q, config)())
    return network


def pt2e(network, x, folder):
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    quantiser = x86.X86InductorQuantizer()
    quantiser.set_global(x86.get_default_x86_inductor_quantization_config())
    shapes = ({0: torch.export.Dim.AUTO},)
    exported = torch.export.export(copy.deepcopy(network), (x,), dynamic_shapes=shapes)
    network = prepare_pt2e(exported.module(), quantiser)
    network(x)
    exported = torch.export.export(convert_pt2e(network), (x,), dynamic_shapes=shapes)
    torch.export.save(exported, folder / "int8.pt2")
    return folder / "int8.pt2"


FORMS = {
    "ONNX, QDQ": partial(_onnx, "QDQ"),
    "ONNX, QOperator": qoperator,
    "ONNX, dynamic": partial(_onnx, "dynamic"),
    "torch.ao, eager": eager,
    "torch.ao, FX": fx,
    "torch.ao, dynamic": dynamic,
    "torch.ao, TorchScript": partial(torchscript, fx),
    "torchao, weights": partial(torchao, "Int8WeightOnlyConfig"),
    "torchao, dynamic": partial(torchao, "Int8DynamicActivationInt8WeightConfig"),
    "torchao, PT2E": pt2e,
}
