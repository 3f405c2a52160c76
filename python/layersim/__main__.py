"""``python -m layersim`` is the ``layersim`` command."""

from layersim._cli import command

if __name__ == "__main__":
    command()
