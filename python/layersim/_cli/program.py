"""Running a command: every warning and every failure becomes one line on standard error."""

import io
import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress

from layersim._cli.arguments import UsageError, build_parser
from layersim._grid_formats import printable

# The shell's conventions: 128 plus the number of the signal.
_FAILED, _MISUSED, _INTERRUPTED, _PIPE_CLOSED = 1, 2, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with these arguments, by default the process's, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the terminal's encoding lacks
    _allow_many_open_files()
    arguments = Namespace()
    try:
        # Warnings wait, so that they stand below the table, and so that a failure is one line.
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            arguments = build_parser().parse_args(argv)
            arguments.run(arguments)
            sys.stdout.flush()
    except UsageError as error:
        _report("error", error)
        return _MISUSED
    except BrokenPipeError:
        # The reader has gone, as after `| head`. Without this, Python would complain when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except OSError as error:
        _report("error", f"{error.filename}: {error.strerror}" if error.filename else error)
        return _FAILED
    except (ValueError, TypeError, MemoryError, ImportError) as error:
        _report("error", str(error) or type(error).__name__, arguments)
        return _FAILED
    except KeyboardInterrupt:
        return _INTERRUPTED
    for message in dict.fromkeys(str(warning.message) for warning in caught):
        _report("warning", message, arguments)
    return 0


def _report(kind: str, message: object, arguments: Namespace | None = None) -> None:
    if arguments is not None:
        from layersim._cli.wording import with_flags

        message = with_flags(str(message), arguments)
    print(f"layersim: {kind}: {printable(' '.join(str(message).split()))}", file=sys.stderr)


def _allow_many_open_files() -> None:
    """Each mapped layer holds a file open, and macOS allows only 256 until it is asked for more."""
    if sys.platform != "win32":
        import resource

        wanted = 10_240  # the most that macOS grants
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < wanted:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (min(wanted, hard) if hard >= 0 else wanted, hard))
