"""How fast `pipe` and `profile` read and identify rows, by kind of file: `python -m benchmarks.reading --rows N`."""

import argparse
import gc
import json
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from firstseen.batch.files import FileReader
from firstseen.settings import Settings

HEADER = "id,name,note,at\n"
KINDS: dict[str, tuple[str, Callable[[int], str], dict[str, str]]] = {
    "plain.csv": (HEADER, lambda n: f"{n},Name {n},,2026-03-01\n", {"key": "id"}),
    "quoted.csv": (HEADER, lambda n: f'{n},"Lee, Ann {n}","a ""b""",2026-03-01\n', {"key": "id"}),
    "all-quoted.csv": ('"id","name","note","at"\n', lambda n: f'"{n}","Ann","","2026-03-01"\n', {"key": "id"}),
    "empty-strings.csv": (HEADER, lambda n: f'{n},Ann,"",2026-03-01\n', {"key": "id"}),
    "dates.csv": (HEADER, lambda n: f"{n},a,b,{n % 28 + 1} Mar 2026 9:{n % 60:02}\n", {"key": "id", "time": "at"}),
    "events.jsonl": ("", lambda n: json.dumps({"id": n, "name": f"Name {n}"}) + "\n", {"key": "id"}),
    "access.log": ("", lambda n: f'10.0.0.1 - - "GET /{n} HTTP/1.1" 200\n', {}),
}


def seconds_to_read(path: Path, settings: Settings) -> float:
    start = time.process_time()
    for _ in FileReader([path], settings).batches():
        pass
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=300_000)
    rows = parser.parse_args().rows
    gc.set_threshold(100_000)  # as the commands do
    with TemporaryDirectory() as folder:
        for name, (header, row, settings) in KINDS.items():
            path = Path(folder, name)
            path.write_text(header + "".join(map(row, range(rows))))
            best = min(seconds_to_read(path, Settings.model_validate(settings)) for _ in range(3))
            print(f"{name:18} {rows / best:>12,.0f} rows a second of CPU")


if __name__ == "__main__":
    main()
