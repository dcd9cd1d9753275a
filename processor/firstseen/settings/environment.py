"""Reading FIRSTSEEN_* variables."""

import re
from collections.abc import Container, Mapping
from typing import Any

import msgspec

from firstseen.errors import SettingsError
from firstseen.settings.model import Settings, meant_by

PREFIX = "FIRSTSEEN_"
CONFIG_VARIABLE = PREFIX + "CONFIG"

# What Kubernetes puts in every pod for a Service called firstseen, firstseen-redis and so on.
_SERVICE_LINK = re.compile(r"_SERVICE_(HOST|PORT(_\w+)?)$|_PORT_\d+_(TCP|UDP|SCTP)(_[A-Z]+)?$")


def read_environment(environ: Mapping[str, str], used_in_file: Container[str] = ()) -> dict[str, Any]:
    """Return the settings that variables give. An empty variable gives none."""
    settings: dict[str, Any] = {}
    properties = []
    for variable, text in sorted(environ.items()):
        if not variable.startswith(PREFIX) or not text or variable == CONFIG_VARIABLE or _is_link(variable, text):
            continue
        name = variable.removeprefix(PREFIX).lower()
        if name == "kafka":
            properties += [line for line in text.splitlines() if line.strip()]
        elif name in ("input", "key", "ignore", "compare", "placeholder", "tolerance"):
            settings[name] = _list(variable, text)
        elif name in Settings.model_fields:
            settings[name] = text
        elif variable in used_in_file:
            continue
        elif name.startswith("kafka_") and name not in ("kafka_brokers", "kafka_bootstrap_servers"):
            properties.append(f"{name.removeprefix('kafka_').replace('_', '.')}={text}")
        else:
            meant = "brokers" if name.startswith("kafka_") else meant_by(name)
            hint = f"Did you mean {PREFIX}{meant.upper()}?" if meant in Settings.model_fields and meant else "Unset it."
            raise SettingsError(f"The variable {variable} is not a setting. {hint}")
    return settings | ({"kafka": properties} if properties else {})


def _is_link(variable: str, text: str) -> bool:
    return bool(_SERVICE_LINK.search(variable)) or (
        variable.endswith("_PORT") and text.startswith(("tcp://", "udp://", "sctp://"))
    )


def _list(variable: str, text: str) -> list[str]:
    if re.match(r'\s*\[\s*["\]]', text):
        try:
            return msgspec.json.decode(text, type=list[str])
        except (msgspec.DecodeError, UnicodeError):
            raise SettingsError(f'{variable} is not a JSON list of texts. Write ["a", "b"], or a,b') from None
    if "jmespath:" in text or '"' in text:  # its commas may be its own
        return [text]
    return [part.strip() for part in text.split(",")]
