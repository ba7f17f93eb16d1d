"""Clients whose images stay at home, and the server that sums their answers.

The public part is nested weights. The commands are `sparring.federate_audit`, `federate_train` and
`federate_personalize`.
"""

from sparring.federation.weights import assign, snapshot, zeros_like

__all__ = ["assign", "snapshot", "zeros_like"]
