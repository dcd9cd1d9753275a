"""What a normalized folder says about itself. This is a stored format."""

import json
from pathlib import Path

import msgspec

from firstseen.batch.files.options import Quoting
from firstseen.errors import FirstseenError

NAME = "manifest.json"
VERSION = 1


class Manifest(msgspec.Struct, kw_only=True):
    version: int = VERSION
    columns: list[str]
    places: list[int]
    """Where those columns stood, from 0, in order. The id stands where the first did."""
    rows: int
    delimiter: str
    quoting: Quoting
    encoding: str
    header: bool
    title: bytes
    """The lines above the header, in UTF-8. JSON holds them as base64."""

    def path(self, folder: Path, table: str) -> Path:
        """The file of `rows` or of `lookup`."""
        return folder / (table + (".tsv" if self.delimiter == "\t" else ".csv"))

    def dump(self) -> bytes:
        return json.dumps(msgspec.to_builtins(self), indent=2).encode() + b"\n"


def load(folder: Path) -> Manifest:
    path = folder / NAME
    try:
        fields = json.loads(path.read_bytes())
        if (version := fields["version"]) != VERSION:
            raise FirstseenError(f"{path} has version {version!r}, and this firstseen reads {VERSION}. Upgrade it.")
        manifest = msgspec.convert(fields, Manifest)
        if not manifest.places or manifest.places != sorted({abs(place) for place in manifest.places}):
            raise ValueError("its places are not in order")
    except OSError as error:
        raise FirstseenError(f"Cannot read {path}: {error.strerror}. Name a folder that `normalize` wrote.") from None
    except (ValueError, LookupError, TypeError, RecursionError, msgspec.ValidationError) as error:
        raise FirstseenError(f"{path} is damaged ({error}). Normalize the table again.") from None
    return manifest
