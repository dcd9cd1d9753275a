"""Every output that a pipeline has had. Its epochs tell, since each names the settings that were in force."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from firstseen.settings.topic_names import output_name
from firstseen.stream.journal.formats import Epoch
from firstseen.stream.ports import Topic


@dataclass
class UsedOutput:
    began: Epoch
    """The first epoch that published there."""

    left: Epoch | None = None
    """The epoch that went on to another output. None for a present output."""

    inputs: set[str] = field(default_factory=set)

    def first_offset(self, topic: Topic, partition: int) -> int:
        """What lies below was there before the pipeline."""
        return _end_at(self.began, topic, partition) or 0

    def end_offset(self, topic: Topic, partition: int, present_end: int) -> int:
        """What lies beyond was written after the pipeline had left."""
        end = _end_at(self.left, topic, partition) if self.left else None
        return present_end if end is None else end


def used_outputs(epochs: Sequence[Epoch], inputs: Collection[str]) -> dict[str, UsedOutput]:
    """The outputs of these inputs by name, in the order of their first use. A former one may have been deleted."""
    outputs: dict[str, UsedOutput] = {}
    naming = None
    for epoch in epochs:
        pattern, regex = epoch.shared_settings["output"], epoch.shared_settings.get("input_regex")
        if (pattern, regex) != naming:
            naming = pattern, regex
            for output in outputs.values():
                output.left = output.left or epoch
            for topic in (topic for topic in inputs if not regex or re.fullmatch(regex, topic)):
                output = outputs.setdefault(output_name(pattern, regex, topic), UsedOutput(epoch))
                output.left = None
                output.inputs.add(topic)
    return outputs


def _end_at(epoch: Epoch, topic: Topic, partition: int) -> int | None:
    record = epoch.creation or epoch.takeover
    ends = record.outputs.get(topic.id, []) if record else []
    return ends[partition] if partition < len(ends) else None
