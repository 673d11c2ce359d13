"""The form of the Import page."""

from django import forms
from django.utils.translation import gettext_lazy as _

ZIP_ENCODINGS = {"utf-8": "UTF-8", "cp932": "cp932 (Shift_JIS)"}
TEXT_ENCODINGS = ZIP_ENCODINGS | {"euc-jp": "EUC-JP", "utf-16": "UTF-16", "cp1252": "Windows-1252"}


class ImportForm(forms.Form):
    archive = forms.FileField(label=_("Zip file"))
    encoding = forms.TypedChoiceField(
        label=_("Encoding of the text"), choices=TEXT_ENCODINGS, required=False, empty_value="utf-8"
    )
    zip_encoding = forms.TypedChoiceField(
        label=_("Encoding of the file names"), choices=ZIP_ENCODINGS, required=False, empty_value="utf-8"
    )
    dry_run = forms.BooleanField(required=False)
