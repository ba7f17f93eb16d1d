"""The flags that the three federated commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from sparring.cli.flags import CLIENTS, MODEL, OUTPUT, THREAT, WORK


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Shared:
    """
    Parameters
    ----------
    eps
        How far an image in [0, 1] may be changed, such as 8/255. With none, nothing is attacked.
    norm
        linf (the default), l2, l1 or l0. Training takes the first two.
    effort
        Of each client's audit: quick, standard (the default) or thorough.
    metrics
        FILE.py:function, from (model, x, y) to a value for each image under each name.
    clients
        iid:N, dirichlet:N:ALPHA or folders. By default DATA's client column, or a folder each.
    quorum
        The share of the clients asked that must answer. 0.5 by default.
    timeout
        How long a client may take, such as 90s or 15m. No limit by default; 1h for real sites.
    workers
        Processes that simulate clients. By default one for each core.
    app
        Write a Flower app into this folder, for real sites, and run nothing.
    weights
        A safetensors or PyTorch file to load into MODEL.
    mean
        Subtracted from each channel, such as 0.485,0.456,0.406.
    std
        Divides each channel.
    size
        The model's input: 224, or HEIGHTxWIDTH.
    channels
        The model's input channels.
    classes
        A file with the model's class names, in order.
    limit
        Use a seeded sample of this many images, over all clients.
    skip_damaged
        Leave out images that cannot be read, and count them.
    seed
        For the split, the sampling, new weights and the attacks. 0 by default.
    device
        cpu, cuda or cuda:N. A GPU by default, if there is one.
    devices
        Start this many ranks here, which share the clients.
    batch_size
        Of a client's training, 32 by default. For an audit, the most images in one pass.
    resume
        Go on with the run in --out.
    config
        A TOML file of flags.
    out
        The run folder. A new one under runs/ by default.
    overwrite
        Replace the run in --out.
    json
        Print report.json, and nothing else, on standard output.
    """

    eps: Annotated[str | None, THREAT] = None
    norm: Annotated[str, THREAT] = "linf"
    effort: Annotated[str, THREAT] = "standard"
    metrics: Annotated[str | None, THREAT] = None
    clients: Annotated[str | None, CLIENTS] = None
    quorum: Annotated[float, CLIENTS] = 0.5
    timeout: Annotated[str | None, CLIENTS] = None
    workers: Annotated[int | None, CLIENTS] = None
    app: Annotated[Path | None, CLIENTS] = None
    weights: Annotated[str | None, MODEL] = None
    mean: Annotated[str | None, MODEL] = None
    std: Annotated[str | None, MODEL] = None
    size: Annotated[str | None, MODEL] = None
    channels: Annotated[int | None, MODEL] = None
    classes: Annotated[str | None, MODEL] = None
    limit: Annotated[int | None, WORK] = None
    skip_damaged: Annotated[bool, WORK] = False
    seed: Annotated[int, WORK] = 0
    device: Annotated[str | None, WORK] = None
    devices: Annotated[int, WORK] = 1
    batch_size: Annotated[int | None, WORK] = None
    resume: Annotated[bool, WORK] = False
    config: Annotated[str | None, WORK] = None
    out: Annotated[Path | None, OUTPUT] = None
    overwrite: Annotated[bool, OUTPUT] = False
    json: Annotated[bool, OUTPUT] = False
