"""The flags that the three federated commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from sparring.cli.flags import CLIENTS, THREAT, WORK, Resume, RunFlags


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class FederationFlags(RunFlags):
    """
    Parameters
    ----------
    eps
        How far an image in [0, 1] may be changed, such as 8/255. With none, nothing is attacked.
    norm
        linf (the default), l2, l1 or l0. Training takes the first two.
    effort
        Of each client's audit: quick, standard (the default) or thorough.
    certify
        Also try to prove each image robust, under linf or l2.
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
    limit
        Use a seeded sample of this many images, over all clients.
    batch_size
        Of a client's training, 32 by default. For an audit, the most images in one pass.
    """

    eps: Annotated[str | None, THREAT] = None
    norm: Annotated[str, THREAT] = "linf"
    effort: Annotated[str, THREAT] = "standard"
    certify: Annotated[bool, THREAT] = False
    metrics: Annotated[str | None, THREAT] = None
    clients: Annotated[str | None, CLIENTS] = None
    quorum: Annotated[float, CLIENTS] = 0.5
    timeout: Annotated[str | None, CLIENTS] = None
    workers: Annotated[int | None, CLIENTS] = None
    app: Annotated[Path | None, CLIENTS] = None
    batch_size: Annotated[int | None, WORK] = None
    resume: Resume = False


USUAL_FEDERATION = FederationFlags()
