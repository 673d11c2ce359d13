"""The one-time link that creates the owner's account. It stops working once a user exists."""

from django.contrib import auth
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.models import User
from django.db import transaction
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.crypto import constant_time_compare, salted_hmac

from opoo.web.forms.auth import RegistrationForm


def get_registration_token() -> str:
    return salted_hmac("opoo.welcome", "owner", algorithm="sha256").hexdigest()[:32]


def get_registration_path() -> str | None:
    """Return the path of the registration page, or None if a user exists."""
    return None if User.objects.exists() else f"/welcome/{get_registration_token()}/"


@login_not_required
def register_owner(request: HttpRequest, token: str) -> HttpResponse:
    if not constant_time_compare(token, get_registration_token()):
        raise Http404
    if User.objects.exists():
        return redirect("dashboard")
    form = RegistrationForm(request.POST or None)
    if not form.is_valid():
        return render(request, "web/registration.html", {"form": form})
    owner = form.save(commit=False)
    # Check again under the write lock, so that concurrent requests cannot create two users.
    with transaction.atomic():
        if User.objects.exists():
            return redirect("dashboard")
        owner.save()
    auth.login(request, owner)
    return redirect("setup")
