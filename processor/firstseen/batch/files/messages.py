"""Files of Protobuf messages, each behind its length as a varint, as `writeDelimitedTo` and `protodelim` write them."""

from collections.abc import Iterator

from firstseen.batch.files.batch import Rows
from firstseen.batch.files.source import ROW_BYTES_MAX
from firstseen.errors import FirstseenError

_LENGTH_BYTES_MAX = 5
_FRAMING = "Each message must follow its length as a varint, as writeDelimitedTo writes it."


def message_rows(chunks: Iterator[bytes], name: str) -> Iterator[Rows]:
    """A row is a message with its length, and its line is its number."""
    held, count = bytearray(), 0
    for chunk in chunks:
        held += chunk
        raw: list[bytes] = []
        values, at = [], 0
        while bounds := _bounds(held, at):
            start, end = bounds
            if end - start > ROW_BYTES_MAX:
                place = f"{name}, message {count + len(raw) + 1}"
                raise FirstseenError(f"{place} would have over {ROW_BYTES_MAX >> 20} MiB. {_FRAMING}")
            if end > len(held):
                break
            raw.append(row := bytes(held[at:end]))
            values.append(row[start - at :])
            at = end
        del held[:at]
        yield Rows(raw, list(range(count + 1, count + 1 + len(raw))), values=values)
        count += len(raw)
    if held:
        raise FirstseenError(f"{name} ends in the middle of message {count + 1}. Is it cut short? {_FRAMING}")


def _bounds(data: bytearray, at: int) -> tuple[int, int] | None:
    """Where the message whose length is at this place starts and ends. None until all of that length is there."""
    length = 0
    for number, byte in enumerate(data[at : at + _LENGTH_BYTES_MAX]):
        length |= (byte & 0x7F) << 7 * number
        if byte < 0x80:
            return at + number + 1, at + number + 1 + length
    return (at, at + ROW_BYTES_MAX + 1) if len(data) - at >= _LENGTH_BYTES_MAX else None
