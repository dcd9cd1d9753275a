"""The ways in which a record can be odd, and the limits behind them."""

DEPTH_MAX = 256
VALUE_BYTES_MAX = 64 * 2**20
HUGE_VALUE_BYTES = 2**20
HUGE_KEY_BYTES = 4096
HUGE_NUMBER_DIGITS = 4300

ODDITIES = {
    "unparsable": "The payload did not parse, so it gave no key or time and was compared as bytes.",
    "invalid_utf8": "The payload did not parse because its text is not UTF-8.",
    "too_deep": f"The payload was not parsed because it nests more than {DEPTH_MAX} levels.",
    "too_large": f"The payload was not parsed because it is over {VALUE_BYTES_MAX // 2**20} MiB.",
    "unknown_schema": "The payload was not parsed because the Schema Registry has no usable schema with its id.",
    "byte_order_mark": "The JSON payload began with a byte-order mark, which was skipped.",
    "huge_value": f"The value is over {HUGE_VALUE_BYTES // 2**20} MiB. It was judged like any other.",
    "huge_number": f"A number takes over {HUGE_NUMBER_DIGITS} digits to write out. It was read exactly.",
    "huge_key": f"The key is over {HUGE_KEY_BYTES} bytes. Its digest was stored, as for any long key.",
    "time_fallback": "The --time field was missing or unreadable, so the Kafka timestamp stood in.",
    "ambiguous_time": "The --time field held a number such as 46082.375, which was read as a spreadsheet's date.",
    "placeholder_key": "A key part is a placeholder, such as N/A, so only a record with the same content is a copy.",
    "unranked": "The --keep field was missing, empty or a placeholder, so any copy that has a value is better.",
    "unreadable_rank": "The value that --keep goes by could not be read, so the record competed with no other copy.",
    "nothing_to_compare": "The payload has none of the --compare fields, so all of it was compared.",
}


class Unparsable(Exception):
    """One payload cannot be read. The arguments name the oddities that say why."""
