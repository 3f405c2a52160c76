"""``layersim info``."""

import json
from argparse import Namespace

from layersim._config import describe, show_config
from layersim._measures.table import MEASURES


def run(arguments: Namespace) -> None:
    if arguments.json:
        print(json.dumps({**describe(), "measures": {name: measure.options for name, measure in MEASURES.items()}}))
        return
    show_config()
    width = max(map(len, MEASURES))
    print("\nmeasures", *(f"  {name:{width}}  {measure.summary}" for name, measure in MEASURES.items()), sep="\n")
