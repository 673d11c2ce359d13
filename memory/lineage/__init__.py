"""The lineage graph: which fields hold users' text, and what each stored text derives from."""

from memory.lineage.graph import Edge, Node, Relation, lineage

__all__ = ["Edge", "Node", "Relation", "lineage"]
