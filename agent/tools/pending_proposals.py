"""List the proposals that await the owner's review, for a chat request or a tool result.

A proposal can wait for weeks. Showing third-party text would mark every turn in that time as having seen
external content, so such a proposal is listed without its text.
"""

from dataclasses import dataclass

from django.db.models import Exists, OuterRef, Prefetch, Q
from django.utils import timezone

from agent.models import Reply
from agent.turn import EXTERNAL_MESSAGE_FILTER, TurnContext
from memory.models import DreamingCandidate, Evidence, Message, Person
from memory.queries.audience import Scope
from memory.queries.review import get_waiting_candidates
from memory.utils.text import collapse_whitespace, truncate_text

MAX_LISTED_PROPOSALS = 5
MAX_PROPOSAL_LENGTH = 200
THIRD_PARTY_REASONS = (DreamingCandidate.Reason.EXTERNAL, DreamingCandidate.Reason.IMPORTED)


@dataclass(frozen=True)
class ListedProposal:
    candidate: DreamingCandidate
    header: str
    text: str  # Empty if withheld.
    source_messages: list[Message]


@dataclass(frozen=True)
class PendingProposals:
    listed: list[ListedProposal]
    omitted_count: int

    def add_to_context(self, context: TurnContext) -> None:
        """Record the audiences, and the sources of each shown text, so that forgetting finds the reply."""
        for proposal in self.listed:
            context.audiences.add(proposal.candidate.audience)
            if proposal.text:
                context.candidates.add(proposal.candidate)
                context.items.update(proposal.source_messages)
                context.private_texts.append(proposal.text)


def select_pending_proposals(scope: Scope, limit: int = MAX_LISTED_PROPOSALS) -> PendingProposals:
    """Return the newest `limit` waiting proposals in `scope`, and the count of the others."""
    candidates = (get_waiting_candidates() & scope.get_candidates()).exclude(
        evidence__message__diary_status=Message.DiaryStatus.OFF_RECORD
    )
    newest_candidates = (
        candidates.annotate(has_trusted_origin=_build_trusted_origin_condition())
        .select_related("audience", "replaces")
        .prefetch_related(Prefetch("evidence", Evidence.objects.select_related("message__author")))
        .order_by("-pk")[:limit]
    )
    listed = [
        _build_listed_proposal(candidate, scope, has_trusted_origin=candidate.has_trusted_origin)
        for candidate in newest_candidates
    ]
    is_truncated = len(listed) == limit
    return PendingProposals(listed, candidates.count() - len(listed) if is_truncated else 0)


def _build_trusted_origin_condition() -> Q:
    """Match the candidates of dreaming, and those of replies that were shown no third-party text."""
    replies = Reply.objects.filter(proposals=OuterRef("pk"))
    third_party_messages = Message.objects.filter(shown_for=OuterRef("pk")).filter(
        ~Q(author__role__in=[Person.Role.OWNER, Person.Role.ASSISTANT]) | EXTERNAL_MESSAGE_FILTER
    )
    untrusted_replies = replies.filter(Q(fetched_external_content=True) | Exists(third_party_messages))
    has_known_origin = Q(dream__isnull=False) | Exists(replies)
    return has_known_origin & ~Exists(untrusted_replies) & ~Q(reason__in=THIRD_PARTY_REASONS)


def _build_listed_proposal(
    candidate: DreamingCandidate, scope: Scope, *, has_trusted_origin: bool
) -> ListedProposal:
    evidence = list(candidate.evidence.all())
    messages = [citation.message for citation in evidence if citation.message]
    source_messages = list(filter(scope.allows, messages))
    metadata = [candidate.kind, f"proposed {timezone.localdate(candidate.created_at)}"]
    target = candidate.replaces.ref if candidate.replaces and scope.allows(candidate.replaces) else ""
    if candidate.expires_target:
        metadata.append(f"would end {target or 'this memory'}")
    elif target:
        metadata.append(f"would replace {target}")
    if source_messages:
        metadata.append(f"source {source_messages[-1].ref}")
    has_only_owner_evidence = bool(evidence) and all(citation.from_owner for citation in evidence)
    text = ""
    if has_trusted_origin and has_only_owner_evidence:
        text = truncate_text(collapse_whitespace(candidate.text), MAX_PROPOSAL_LENGTH)
    header = f"[{candidate.ref} {', '.join(metadata)}, NOT IN FORCE]"
    return ListedProposal(candidate, header, text, source_messages)
