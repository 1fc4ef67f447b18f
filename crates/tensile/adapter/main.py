"""The entry point: `describe` and `probe` answer once into a file, and `serve` answers until its input ends.

The file `setup` in the current folder says which Tensile to load and how. Messages are MessagePack, each after its
length in four bytes. They come and go on the standard input, or through two files named after `serve`.
"""

from __future__ import annotations

import contextlib
import io
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

try:
    import msgpack
    import yaml  # noqa: F401
except ImportError as missing:
    sys.exit(f"{sys.executable} has no module `{missing.name}`; install pyyaml and msgpack, or pass --python")

import loading
import versions
from generator import Generator, SolutionError


def unpack(message: bytes) -> Any:
    return msgpack.unpackb(message, strict_map_key=False)


def reply_to(handler: Callable[[], Any]) -> bytes:
    """Tensile prints its reasons and then exits or raises, so what it printed belongs to the error."""
    printed = io.StringIO()
    try:
        with contextlib.redirect_stdout(printed):
            return bytes(msgpack.packb({"Ok": handler()}))
    except SolutionError as error:
        failure = {"solution": error.position, "reason": str(error)}
    except (Exception, SystemExit) as error:  # noqa: BLE001
        place = traceback.extract_tb(error.__traceback__)[-1]
        cause = f"{type(error).__name__}: {error} ({place.filename}, line {place.lineno})"
        failure = {"solution": None, "reason": f"{printed.getvalue()[-2000:].strip()}\n{cause}".strip()}
    return bytes(msgpack.packb({"Err": failure}))


def serve(generator: Generator, requests: BinaryIO, replies: BinaryIO) -> None:
    while length := requests.read(4):
        method, arguments = unpack(requests.read(int.from_bytes(length, "little")))
        reply = reply_to(lambda: getattr(generator, method)(*arguments))  # noqa: B023
        replies.write(len(reply).to_bytes(4, "little"))
        replies.write(reply)
        replies.flush()


def main(mode: str, *files: str) -> None:
    setup = unpack(Path("setup").read_bytes())
    importer = loading.install(Path(setup["package"]), setup["bytecode"])
    if mode == "serve":
        with contextlib.redirect_stdout(io.StringIO()):
            versions.configure(setup)
        source, sink = files or (sys.stdin.fileno(), os.dup(sys.stdin.fileno()))
        with open(source, "rb") as requests, open(sink, "wb") as replies:
            serve(Generator(), requests, replies)
    elif mode == "probe":
        Path("reply").write_bytes(reply_to(lambda: versions.probe(setup)))
    else:
        Path("reply").write_bytes(reply_to(versions.describe))
        Path("bytecode").write_bytes(importer.bytecode())


if __name__ == "__main__":
    main(*sys.argv[1:])
    sys.stderr.flush()
    # Taking the heap apart object by object would only cost time.
    os._exit(0)
