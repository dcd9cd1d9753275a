"""Deduplicating files and streams: lines, JSON Lines, CSV and TSV."""

from firstseen.batch.files.batch import FileBatch
from firstseen.batch.files.reader import FileReader
from firstseen.batch.files.tokens import expand_file

__all__ = ["FileBatch", "FileReader", "expand_file"]
