"""Deduplicating files and streams: lines, JSON Lines, CSV and TSV."""

from firstseen.files.batch import FileBatch
from firstseen.files.reader import FileReader
from firstseen.files.tokens import expand_file

__all__ = ["FileBatch", "FileReader", "expand_file"]
