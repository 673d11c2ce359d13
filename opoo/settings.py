"""Django settings. The values that an owner can change come from `opoo.config`."""

import hashlib
import os
import sys
from pathlib import Path
from urllib.parse import urlsplit

import django_stubs_ext

from memory.utils.paths import get_database_path
from opoo.config import get_data_directory, prepare_data_directory

django_stubs_ext.monkeypatch()

PACKAGE_DIRECTORY = Path(__file__).resolve().parent
CONFIG = prepare_data_directory()

SECRET_KEY = CONFIG.secret_key
ALLOWED_HOSTS = ["127.0.0.1", "localhost", "[::1]"]
if CONFIG.public_url:
    _public_url = urlsplit(CONFIG.public_url.lower())
    ALLOWED_HOSTS.append(str(_public_url.hostname))
    CSRF_TRUSTED_ORIGINS = [f"{_public_url.scheme}://{_public_url.netloc}"]

# Cookies ignore ports, so two instances on one machine would otherwise share a session cookie.
SESSION_COOKIE_NAME = "opoo-" + hashlib.sha256(bytes(get_data_directory())).hexdigest()[:8]
CSRF_COOKIE_NAME = f"{SESSION_COOKIE_NAME}-csrf"
CSRF_COOKIE_HTTPONLY = True
SESSION_COOKIE_AGE = 30 * 24 * 3600
# Notices may quote a memory, which must not end up in a cookie.
MESSAGE_STORAGE = "django.contrib.messages.storage.session.SessionStorage"

DEMO = bool(os.environ.get("OPOO_DEMO"))

INSTALLED_APPS = [
    "opoo",
    "memory",
    "agent",
    # urls.py calls admin.autodiscover(), so that only the web process imports the admin modules.
    "django.contrib.admin.apps.SimpleAdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "django.contrib.staticfiles",
    "django_htmx",
    "django_q",
]

MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "servestatic.middleware.ServeStaticMiddleware",
    "opoo.web.middleware.security_headers_middleware",
    "opoo.web.middleware.locale_middleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "opoo.web.middleware.OwnerRequiredMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "opoo.web.middleware.ApplicationErrorMiddleware",
]

ROOT_URLCONF = "opoo.urls"
LOGIN_URL = LOGOUT_REDIRECT_URL = "login"
LOGIN_REDIRECT_URL = "dashboard"

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        # In a wheel, this directory is inside the package, where APP_DIRS finds it.
        "DIRS": [PACKAGE_DIRECTORY.parent / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

STATIC_URL = "/static/"
SERVESTATIC_USE_FINDERS = True

DATABASES = {
    "default": {
        "ENGINE": "opoo.sqlite",
        "NAME": get_database_path(),
        "OPTIONS": {
            # A deferred transaction that reads and then writes fails immediately, regardless of `timeout`.
            "transaction_mode": "IMMEDIATE",
            "timeout": 60,  # seconds; longer than the VACUUM after `forget`, even at a million messages
            "init_command": (
                "PRAGMA page_size=16384; PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL;"
                "PRAGMA secure_delete=ON"
            ),
        },
    }
}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

TIME_ZONE = CONFIG.time_zone
LANGUAGE_CODE = CONFIG.language
LANGUAGES = [("ja", "日本語"), ("en", "English")]
LOCALE_PATHS = [PACKAGE_DIRECTORY / "locale"]

AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator"},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]

Q_CLUSTER = {
    "name": "opoo",
    "orm": "default",
    "workers": 1,
    "poll": 2,
    # The sentinel decrements `timeout` + 3 by this, and kills a stuck worker only at exactly 0.
    "guard_cycle": 3,
    "timeout": 3600,
    # Measured from when a task is fetched, not from when it starts.
    "retry": 4 * 3600,
    # agent.services.job_runs counts attempts and stores results; the queue does neither.
    "ack_failures": True,
    "save_limit": -1,
    # Recycles a worker that has imported the Anthropic SDK, to free memory. Bytes on macOS, kB on Linux.
    "max_rss": 90_000_000 if sys.platform == "darwin" else 90_000,
    "log_level": "WARNING",
}

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "{asctime} {name}: {message}", "datefmt": "%F %T", "style": "{"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {name: {"level": "INFO"} for name in ("opoo", "memory", "agent")},
}
