import datetime as dt

from django.contrib import admin
from django.contrib.auth.decorators import login_not_required
from django.contrib.auth.views import LogoutView
from django.urls import path, register_converter
from django.utils.translation import gettext_lazy as _
from django.views.generic import RedirectView

from memory.utils.dates import parse_date
from opoo.web.views import (
    backups,
    chat,
    conversations,
    dashboard,
    diary,
    dreams,
    forgetting,
    imports,
    insights,
    login,
    memories,
    registration,
    review,
    rewording,
    search,
    setup,
)


class DayConverter:
    regex = r"\d{4}-\d\d-\d\d"

    def to_python(self, value: str) -> dt.date:
        day = parse_date(value)
        # The diary page links to the next day and month, which could overflow.
        if day.year == dt.MAXYEAR:
            raise ValueError(f"year {day.year} is after {dt.MAXYEAR - 1}")
        return day

    def to_url(self, value: dt.date) -> str:
        return str(value)


register_converter(DayConverter, "day")
admin.autodiscover()
admin.site.enable_nav_sidebar = False
admin.site.index_title = _("All data")

urlpatterns = [
    path("", dashboard.show_dashboard, name="dashboard"),
    path("runs/<int:pk>/retry/", dashboard.retry_run, name="retry-run"),
    path("diary/", diary.redirect_to_latest_diary, name="diary"),
    path("diary/<day:day>/", diary.show_diary, name="diary-day"),
    path("diary/<day:day>/add/", diary.add_line, name="add-line"),
    path("diary/<day:day>/reviewed/", diary.mark_reviewed, name="mark-reviewed"),
    path("diary/<day:day>/write/", diary.enqueue_diary_writing, name="write-diary"),
    path("diary/lines/<int:pk>/", diary.show_line, name="line-details"),
    path("diary/lines/<int:pk>/edit/", diary.edit_line, name="edit-line"),
    path("diary/lines/<int:pk>/promote/", diary.promote_line, name="promote-line"),
    path("review/", review.show_review, name="review"),
    path("review/undo/", review.undo_review_action, name="undo-review"),
    path("review/candidates/<int:pk>/promote/", review.promote_from_review, name="promote-candidate"),
    path("review/candidates/<int:pk>/reject/", review.reject_from_review, name="reject-candidate"),
    path("review/memories/<int:pk>/<slug:action>/", review.apply_review_action, name="review-memory"),
    path("memories/<int:pk>/correction/", memories.show_correction_form, name="correction-form"),
    path("share/<slug:ref>/<int:audience_id>/", rewording.share_item, name="share-rewording"),
    path("memories/changes/<int:pk>/undo/", memories.undo_change, name="undo-change"),
    path("forget/<slug:ref>/", forgetting.forget_item, name="forget-item"),
    path("backups/scrub/", backups.scrub_all_backups, name="scrub-backups"),
    path("search/", search.show_search, name="search"),
    path("search/warm-up/", search.warm_up_search, name="warm-up-search"),
    path("conversations/", conversations.list_conversations, name="conversations"),
    path("conversations/<int:pk>/", conversations.show_conversation, name="conversation"),
    path(
        "conversations/<int:pk>/settings/",
        conversations.configure_conversation,
        name="configure-conversation",
    ),
    path("conversations/messages/<int:pk>/", conversations.show_message_text, name="message-text"),
    path("conversations/replies/<int:pk>/", conversations.show_reply_details, name="reply-details"),
    path("chat/", chat.show_chat, name="chat"),
    path("chat/afresh/", chat.reset_chat_history, name="reset-chat"),
    path("chat/memories/<int:pk>/share/", chat.share_from_receipt, name="share-memory"),
    path("dreams/", dreams.show_dream, name="dreams"),
    path("dreams/<int:pk>/", dreams.show_dream, name="dream"),
    path("dreams/<int:pk>/undo/", dreams.undo_dream_changes, name="undo-dream"),
    path("insights/", insights.show_insights, name="insights"),
    path("setup/", setup.show_setup, name="setup"),
    path("setup/invite/", setup.redirect_to_invitation, name="invite-bot"),
    path("import/", imports.import_archive, name="import"),
    path("welcome/<token>/", registration.register_owner, name="registration"),
    path("login/", login.OwnerLoginView.as_view(), name="login"),
    path("logout/", login_not_required(LogoutView.as_view()), name="logout"),
    # The admin's login form would bypass the rate limit of LoginForm.
    path("admin/login/", login_not_required(RedirectView.as_view(pattern_name="login", query_string=True))),
    path("admin/", admin.site.urls),
]
