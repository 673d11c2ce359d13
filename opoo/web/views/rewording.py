"""The button that shares reworded text with its previous audience. The admin's messages have it too."""

from django.contrib import messages
from django.http import Http404, HttpResponse, HttpResponseRedirect
from django.shortcuts import get_object_or_404
from django.utils.http import url_has_allowed_host_and_scheme
from django.utils.translation import gettext as _
from django.views.decorators.http import require_POST

from memory.lineage import lineage
from memory.models import Audience
from memory.services.rewording import RewordableItem, share_rewording
from opoo.web.shortcuts import HtmxHttpRequest, redirect_back


@require_POST
def share_item(request: HtmxHttpRequest, ref: str, audience_id: int) -> HttpResponse:
    item = lineage.find_row(ref)
    if not isinstance(item, RewordableItem):
        raise Http404
    audience = get_object_or_404(Audience, pk=audience_id)
    share_rewording(item, audience)
    messages.success(request, _("Audience: %(audience)s.") % {"audience": audience})
    referrer = request.headers.get("Referer", "")
    if not request.htmx and url_has_allowed_host_and_scheme(referrer, allowed_hosts={request.get_host()}):
        return HttpResponseRedirect(referrer)
    return redirect_back(request)
