"""From a record to its key, its time and its content. docs/keys.md states the rules for users.

`Identity` is the way in. It applies `Rules`, which are the parsed settings, to one batch at a time. These words recur:

- A *document* is a parsed payload. Whatever the format, it is made of *normal values*: Python values in which each
  number, and each text, has only one representation. values.py defines them.
- A *part* is one value that goes into the key, such as a field or a header. keys.py encodes the parts as bytes.
- A *placeholder* is a part such as `N/A`, which identifies nothing. The content is then added to the key.
- A *fingerprint* is a 32-bit hash of the content, which tells a copy from a conflict in mode `first`.
- A *reading* is a digest of the content, which tells a changed value from an unchanged one in mode `changes`.
- An *oddity* is something unusual about a record, such as a payload that does not parse. Each kind is counted.
"""

from firstseen.identity.identity import Identity, settings_of
from firstseen.identity.key_function import KeyFunction, Record
from firstseen.identity.keys import describe_key
from firstseen.identity.oddities import ODDITIES
from firstseen.times import parse_time

__all__ = ["ODDITIES", "Identity", "KeyFunction", "Record", "describe_key", "parse_time", "settings_of"]
