"""The library's messages name Python's keywords. Here they get the flags that stand for those."""

import re
from argparse import Namespace

from layersim._cli.inputs import flag
from layersim._measures.table import MEASURES

# A call with one keyword, as in cka(debiased=True), a keyword with its value, or a bare name such as channel_axis.
_KEYWORD = re.compile(
    r"""(?<!\S) (?: (?P<call>\w+)\( )? (?P<name>[a-z_]+)
        (?: = (?P<quote>['"]?) (?P<value>\.\.\.|[\w.+-]*\w) (?P=quote) )? (?(call)\)) (?=[,.:;]?(\s|$))""",
    re.VERBOSE,
)
_PHRASES = {
    "drop the labels with numpy.asarray": "pass --by-position",
    "Use permutation_test": "Use --permutations",
    "bootstrap refuses": "--confidence refuses",
    "bootstrap needs": "--confidence needs",
}


def with_flags(message: str, arguments: Namespace) -> str:
    paths = {str(value) for value in vars(arguments).values()}

    def reworded(keyword: re.Match[str]) -> str:
        call, name, value = keyword.group("call", "name", "value")
        if name not in arguments or keyword[0] in paths or (value is None and "_" not in name):
            return keyword[0]
        option = {None: "{}", "True": "{}", "False": "no {}"}.get(value, f"{{}} {value}").format(flag(name))
        return f"--measure {call} {option}" if call in MEASURES else option

    for phrase, replacement in _PHRASES.items():
        message = message.replace(phrase, replacement)
    return _KEYWORD.sub(reworded, message)
