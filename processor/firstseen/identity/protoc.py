"""Compiling .proto text with the protoc that grpcio-tools ships."""

import importlib.util
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from firstseen.errors import SettingsError
from firstseen.logs import printable

TIMEOUT_S = 60


def compile_file(file: Path, options: Sequence[str]) -> bytes:
    """Return the descriptor set of a file. Paths in the options start from the file's directory.

    Raises ValueError with protoc's complaints, or TimeoutError.
    """
    if importlib.util.find_spec("grpc_tools") is None:
        raise SettingsError("Compiling a .proto file needs an extra. Run: pip install 'firstseen[protobuf]'")
    with tempfile.TemporaryDirectory() as scratch:
        output = Path(scratch, "descriptors")
        command = [sys.executable, "-P", "-m", "grpc_tools.protoc", *options, f"-o{output}", f"./{file.name}"]
        try:
            ran = subprocess.run(command, cwd=file.parent, capture_output=True, timeout=TIMEOUT_S)
        except subprocess.TimeoutExpired:
            raise TimeoutError(f"it did not compile in {TIMEOUT_S} s") from None
        if ran.returncode == 0:
            return output.read_bytes()
    raise ValueError("\n".join(printable(line[:300]) for line in ran.stderr.decode(errors="replace").splitlines()[:5]))
