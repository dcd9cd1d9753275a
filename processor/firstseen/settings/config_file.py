"""Reading the YAML file. Every scalar stays text, so `key: on` is a field's name and `0123` is a password."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NoReturn

import yaml

from firstseen.errors import SettingsError
from firstseen.settings.model import Settings, meant_by

MOST_BYTES = 256 * 1024
MOST_DEPTH = 12
MOST_VALUES = 100_000  # with every alias written out

_VARIABLE = re.compile(r"\$\$\{|\$\{(?:([A-Za-z_]\w*)(?::-([^}$]*))?\})?")
_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"


class ConfigFile:
    """A file's shared settings and, if it lists any, each pipeline's own.

    No message quotes a line of the file, since the line may hold a password.
    """

    def __init__(self, path: Path, environ: Mapping[str, str]) -> None:
        self._path = path
        self._environ = environ
        self._values_left = MOST_VALUES
        self.variables_used: set[str] = set()
        self.pipelines: list[dict[str, Any]] = []
        root = self._compose()
        self.shared = self._settings(root, top=True) if root else {}

    def _compose(self) -> yaml.Node | None:
        try:
            with self._path.open("rb") as file:
                data = file.read(MOST_BYTES + 1)
            if len(data) > MOST_BYTES:
                raise SettingsError(f"{self._path} is over {MOST_BYTES // 1024} KiB. Is it the right --config file?")
            depth = 0
            for event in yaml.parse(data, yaml.SafeLoader):
                depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
                if depth > MOST_DEPTH:
                    self._fail(event, f"this is nested more than {MOST_DEPTH} deep. No setting needs that.")
                if getattr(event, "tag", None) not in (None, "tag:yaml.org,2002:str"):
                    self._fail(event, "YAML tags are not read. Put quotes around a value that starts with !")
            documents: list[yaml.Node] = [n for n in yaml.compose_all(data, yaml.SafeLoader) if n.tag != _NULL]
        except OSError as error:
            raise SettingsError(f"Cannot read {self._path}: {error.strerror}. Check --config.") from None
        except yaml.MarkedYAMLError as error:
            problem = re.sub(r" (['\"])[^<\\].+\1", "", error.problem or "")
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise SettingsError(
                f"{self._path}, line {line}: not valid YAML ({problem}). "
                "Use plain spaces, not tabs or no-break spaces, and put quotes around a value with special characters, "
                "as in '{topic}.clean'."
            ) from None
        except (yaml.YAMLError, ValueError, OverflowError):
            raise SettingsError(f"{self._path} holds characters that YAML cannot read. Save it as UTF-8.") from None
        if len(documents) > 1:
            self._fail(documents[1], "a second YAML document starts here. List pipelines under `pipelines:` instead.")
        return documents[0] if documents else None

    def _settings(self, node: yaml.Node, top: bool = False) -> dict[str, Any]:
        settings = {}
        for name, (key, value) in self._members(node, 0, lambda name: name.lower().replace("-", "_")).items():
            if name == "pipelines" and top:
                if not isinstance(value, yaml.SequenceNode) or not value.value:
                    self._fail(key, "`pipelines` must be a list, each item starting with a dash.")
                self.pipelines = [self._settings(item) for item in value.value]
            elif name in Settings.model_fields:
                if value.tag != _NULL or (name == "placeholder" and value.value):  # NULL is a likely one
                    settings[name] = self._value(value, 0, str.lower if name == "kafka" else str)
            elif not (top and name.startswith("x_")):  # x-... holds anchors, as in Compose files
                self._fail(key, _unknown(key.value))
        if (proto := settings.get("proto")) and isinstance(proto, str):
            settings["proto"] = str(self._path.parent / proto)
        return settings

    def _members(
        self, node: yaml.Node, depth: int, spell: Callable[[str], str]
    ) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        self._spend(node, depth)
        if not isinstance(node, yaml.MappingNode):
            self._fail(node, "expected settings, each as `name: value` with a space after the colon.")
        merged, own = {}, {}
        for key, value in node.value:
            self._spend(key, depth)
            if key.tag == _MERGE:
                for source in reversed(value.value) if isinstance(value, yaml.SequenceNode) else [value]:
                    merged.update(self._members(source, depth + 1, spell))
                continue
            if not isinstance(key, yaml.ScalarNode):
                self._fail(key, "expected a name. Put quotes around a value that starts with { or [")
            name = spell(key.value.strip())
            if name in own:
                self._fail(key, f"{_word(key.value)} is set twice. Keep one, or give several values as a list.")
            own[name] = key, value
        return merged | own

    def _value(self, node: yaml.Node, depth: int, spell: Callable[[str], str]) -> Any:
        self._spend(node, depth)
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, depth + 1, spell) for item in node.value if item.value != ""]
        if isinstance(node, yaml.MappingNode):
            members = self._members(node, depth, spell)
            return {name: self._value(value, depth + 1, spell) for name, (_, value) in members.items()}
        self._values_left -= len(node.value) // 100
        return _VARIABLE.sub(lambda match: self._substitute(match, node), node.value.rstrip("\n"))

    def _substitute(self, match: re.Match[str], node: yaml.Node) -> str:
        name, default = match.groups()
        if match[0] == "$${":
            return "${"
        if name is None:
            self._fail(node, "write a variable as ${NAME} or ${NAME:-default}, and a literal ${ as $${")
        self.variables_used.add(name)
        if default is not None:
            return self._environ.get(name) or default
        if name not in self._environ:
            self._fail(node, f"the variable {name} is not set. Set it, or give a default: ${{{name}:-value}}")
        return self._environ[name]

    def _spend(self, node: yaml.Node, depth: int) -> None:
        self._values_left -= 1
        if self._values_left < 0 or depth > MOST_DEPTH:
            self._fail(node, f"aliases make this more than {MOST_VALUES:,} values or {MOST_DEPTH} levels. Use fewer.")

    def _fail(self, at: yaml.Node | yaml.Event, problem: str) -> NoReturn:
        raise SettingsError(f"{self._path}, line {at.start_mark.line + 1 if at.start_mark else 1}: {problem}")


def _word(name: str) -> str:
    """Quote a name only as far as it looks like one: a missing space can glue a secret to it."""
    return repr(re.split(r"[^\w.-]", name.strip()[:60])[0])


def _unknown(name: str) -> str:
    if meant := meant_by(name):
        return f"there is no setting {_word(name)}. Did you mean {meant}?"
    hint = "Kafka properties go under `kafka:`." if "." in name else "`firstseen run --help` lists them."
    return f"there is no setting {_word(name)}. {hint}"
