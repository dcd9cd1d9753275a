"""Deduplicating files and streams: lines, JSON, CSV, TSV, Protobuf and Parquet.

`reader.py` turns files into batches of records with their keys, `pipe.py` has them judged by `engine/`, and
`outputs.py` writes them. A row is one record of any file. Its line is where it starts, or else its number.
"""

from firstseen.batch.files.batch import FileBatch
from firstseen.batch.files.reader import FileReader
from firstseen.batch.files.tokens import expand_file

__all__ = ["FileBatch", "FileReader", "expand_file"]
