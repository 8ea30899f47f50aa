"""Writing a file so that it is never seen, or left, half written."""

import os
import secrets
import shutil
from pathlib import Path

PathLike = str | os.PathLike[str]


def write_atomically(path: PathLike, text: str) -> Path:
    given, content = Path(path).expanduser(), text.encode("utf-8", errors="backslashreplace")
    if given.exists() and not given.is_file():  # a pipe or a device must not be replaced
        given.write_bytes(content)
        return given
    target = given.resolve()
    draft = target.with_name(f".thetahat-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as stream:
            if target.exists():
                shutil.copymode(target, draft)
            stream.write(content)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)
    return given
