from memory.models.conversations import Audience, Conversation, Message, Person
from memory.models.diary import DiaryEntry, DiaryLine, Sensitivity
from memory.models.dreams import Dream, DreamingCandidate
from memory.models.imports import ImportedFile, ImportRun
from memory.models.index import Chunk, Keywords, Vector, VectorSpace
from memory.models.integrity import DeletionCounter
from memory.models.memories import Basis, Evidence, Memory, MemoryChange, MemoryKind, MemoryStatus, RecallHit
from memory.models.system import Problem, Settings, Tombstone

__all__ = [
    "Audience",
    "Basis",
    "Chunk",
    "Conversation",
    "DeletionCounter",
    "DiaryEntry",
    "DiaryLine",
    "Dream",
    "DreamingCandidate",
    "Evidence",
    "ImportRun",
    "ImportedFile",
    "Keywords",
    "Memory",
    "MemoryChange",
    "MemoryKind",
    "MemoryStatus",
    "Message",
    "Person",
    "Problem",
    "RecallHit",
    "Sensitivity",
    "Settings",
    "Tombstone",
    "Vector",
    "VectorSpace",
]
