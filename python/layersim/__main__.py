"""``python -m layersim`` is the ``layersim`` command."""

import sys

from layersim._cli import main

if __name__ == "__main__":
    sys.exit(main())
