"""The commands. Each imports its use case when it runs, so that `--help` loads nothing heavy. Internal."""

import gc
import io
import os
import sys

from gpuhour.model.errors import NO_ROOM, GpuhourError


def main(words: list[str] | None = None, program: str = "gpuhour") -> None:
    gc.set_threshold(
        2_000_000
    )  # facts are many small objects with no cycles, and walking them is wasted time
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # our arrays are too small to gain from its threads
    from gpuhour.cli import completion, console
    from gpuhour.cli.commands import app

    if isinstance(getattr(sys.stdout, "buffer", None), io.RawIOBase):
        # Under PYTHONUNBUFFERED, a write that a full disk cuts short would pass unnoticed.
        sys.stdout = open(sys.stdout.fileno(), "w", 1, sys.stdout.encoding, closefd=False)  # noqa: SIM115
    words = sys.argv[1:] if words is None else words
    console.program = program
    try:
        if words[:1] == ["__complete"]:
            console.out(completion.answer(app, words[1:]))
        else:
            app(words, prog_name=program)
    except GpuhourError as error:
        console.fail(str(error))
        sys.exit(2)
    except BrokenPipeError:
        _drop_output()  # `| head` has seen enough
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        _drop_output()
        console.fail(
            f"{error.filename or 'The output, or a file in TMPDIR'}: {os.strerror(error.errno)}. "
            "The output is incomplete, and nothing that was stored is lost. Make room, and try again."
        )
        sys.exit(2)
    except MemoryError:
        console.fail("Out of memory. Give the command more, or smaller files or a shorter window.")
        sys.exit(2)
    finally:
        gc.freeze()  # spares the interpreter a last walk over them all as it exits


def _drop_output() -> None:
    """Or the interpreter would try what is left of it again, as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
