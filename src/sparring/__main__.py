"""`python -m sparring`, and `torchrun -m sparring`."""

import sys

from sparring.cli import main

if __name__ == "__main__":
    sys.exit(main())
