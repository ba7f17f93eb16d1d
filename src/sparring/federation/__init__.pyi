from .weights import assign as assign
from .weights import snapshot as snapshot
from .weights import zeros_like as zeros_like
