"""The registration form and the rate-limited login form."""

from typing import Any

from django.contrib.auth.forms import AuthenticationForm, BaseUserCreationForm
from django.contrib.auth.models import User
from django.core.cache import cache
from django.core.exceptions import ValidationError
from django.http import QueryDict
from django.utils.translation import gettext as _

RATE_LIMIT_WINDOW_MINUTES = 5
MAX_ATTEMPTS_PER_ADDRESS = 5
# Limits an attacker who has many addresses. Existing sessions are not affected.
MAX_TOTAL_ATTEMPTS = 30


class RegistrationForm(BaseUserCreationForm[User]):
    def __init__(self, data: QueryDict | None) -> None:
        owner = User(username="owner", is_staff=True, is_superuser=True)
        super().__init__(data, instance=owner, label_suffix="")
        self.fields["username"].help_text = ""


class LoginForm(AuthenticationForm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, label_suffix="", **kwargs)

    def clean(self) -> dict[str, Any]:
        assert self.request
        address_key = f"logins:{self.request.META['REMOTE_ADDR']}"
        # Count before the slow password check, so that concurrent attempts cannot exceed the limits.
        if (
            _increment_attempts(address_key) > MAX_ATTEMPTS_PER_ADDRESS
            or _increment_attempts("logins") > MAX_TOTAL_ATTEMPTS
        ):
            message = _("Too many attempts. Try again in %(minutes)d minutes.")
            raise ValidationError(message % {"minutes": RATE_LIMIT_WINDOW_MINUTES}, code="throttled")
        cleaned_data = super().clean()
        if self.get_user():
            cache.delete(address_key)
        return cleaned_data


def _increment_attempts(cache_key: str) -> int:
    cache.add(cache_key, 0, RATE_LIMIT_WINDOW_MINUTES * 60)
    return cache.incr(cache_key)
