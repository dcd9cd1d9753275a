"""The Lua scripts, put together from the files in `lua/`."""

import re
from importlib.resources import files


def script(*names: str, flags: str = "") -> bytes:
    """Join these files into one script.

    Its header has Redis refuse it up front when full or read-only, and not part of the way through. It is sent whole
    with each call, which costs microseconds a batch and leaves no script cache to be lost in a failover.
    """
    text = "".join(files(__package__).joinpath("lua", f"{name}.lua").read_text() for name in names)
    header = f"#!lua flags={flags}" if flags else "#!lua"
    return f"{header}\n{re.sub(r'(?m)^ +| *-- .*$', '', text)}".encode()
