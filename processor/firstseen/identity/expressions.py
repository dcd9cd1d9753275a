"""The functions that a JMESPath expression may call."""

from collections import Counter
from typing import Any

from jmespath import Options
from jmespath.functions import Functions, signature

from firstseen.identity.payloads import parse_json


class _Functions(Functions):
    @signature({"types": ["string"]})
    def _func_from_json(self, text: str) -> Any:
        """Parse JSON that is held in a string, as SQS and SNS wrap their events."""
        return parse_json(text.encode(), Counter())


OPTIONS = Options(custom_functions=_Functions())


def check_calls(nodes: list[dict[str, Any]]) -> None:
    """The library looks at a call only when it runs, which would make a typo look like records with no key."""
    for call in (node for node in nodes if node["type"] == "function_expression"):
        function = vars(_Functions)["FUNCTION_TABLE"].get(call["value"])
        if function is None:
            raise ValueError(f"there is no function {call['value']}()")
        wanted, given = function["signature"], len(call["children"])
        if given < len(wanted) or (given > len(wanted) and not wanted[-1].get("variadic")):
            raise ValueError(f"{call['value']}() takes {len(wanted)} arguments, not {given}")
