"""The search index: chunks, keywords and vectors. The names exported here do not import numpy."""

from memory.index.statistics import get_index_statistics
from memory.index.sync import index_items

__all__ = ["get_index_statistics", "index_items"]
