from django.contrib.auth.models import User
from django.contrib.auth.views import LoginView

from opoo.web.forms.auth import LoginForm


class OwnerLoginView(LoginView):
    form_class = LoginForm
    template_name = "web/login.html"
    extra_context = {"has_owner": User.objects.exists}
