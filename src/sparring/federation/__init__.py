"""Clients whose images stay at home, and the server that sums their answers.

The public part is nested weights. The commands are `sparring.federate_audit`, `federate_train` and
`federate_personalize`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
