"""Find out how easily a vision model is fooled, and make it harder to fool.

>>> report = sparring.audit(model, (x, y), eps=8 / 255)
>>> report.save("runs/first")
"""

import lazy_loader

__version__ = "0.2.0"

# The names in `__init__.pyi` load on first use, so that `--help` and reports import no torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
