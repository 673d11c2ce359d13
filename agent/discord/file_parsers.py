"""Convert an attached file to text to store and a content block for Claude.

pypdf and Pillow are slow to import, so each is imported when a file needs it.
"""

import base64
import io
from dataclasses import dataclass
from email.message import Message as Headers
from typing import Any

from django.utils.translation import gettext as _

from memory.utils.errors import ApplicationError

MAX_FILE_BYTES = 20_000_000
MAX_TEXT_BYTES = 200_000
MAX_PDF_PAGES = 100
MAX_IMAGE_PIXELS = 64_000_000
MAX_IMAGE_EDGE_PIXELS = 2000  # Claude downscales images that are much larger.
JPEG_QUALITY = 88

# Prefixes of the content type, which can have parameters such as `charset`.
IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
TEXT_TYPES = ("text/", "application/json", "application/xml", "application/yaml", "application/x-sh")
PDF_TYPE = "application/pdf"


@dataclass(frozen=True)
class ParsedFile:
    text: str = ""
    content_block: dict[str, Any] | None = None


def validate_file(content_type: str, size: int) -> None:
    """Raise ApplicationError if `content_type` or `size`, in bytes, rules out downloading the file."""
    if not content_type.startswith((*IMAGE_TYPES, *TEXT_TYPES, PDF_TYPE)):
        raise ApplicationError(_("I read only pictures, PDFs and text files."))
    max_bytes = MAX_TEXT_BYTES if content_type.startswith(TEXT_TYPES) else MAX_FILE_BYTES
    if size > max_bytes:
        raise ApplicationError(_("It is larger than %(limit)g MB.") % {"limit": max_bytes / 1e6})


def parse_file(content_type: str, data: bytes) -> ParsedFile:
    if content_type.startswith(TEXT_TYPES):
        return _parse_text(content_type, data)
    try:
        return _parse_pdf(data) if content_type.startswith(PDF_TYPE) else _parse_image(data)
    except ApplicationError:
        raise
    except Exception:  # Either library can raise any exception for a corrupt file.
        raise ApplicationError(_("It is damaged or locked.")) from None


def _parse_text(content_type: str, data: bytes) -> ParsedFile:
    headers = Headers()
    headers["Content-Type"] = content_type
    try:
        return ParsedFile(data.decode(headers.get_content_charset("utf-8")).removeprefix("\ufeff"))
    except (UnicodeError, LookupError):
        raise ApplicationError(_("Its text cannot be decoded; save it as UTF-8.")) from None


def _parse_pdf(data: bytes) -> ParsedFile:
    import pypdf  # noqa: PLC0415

    reader = pypdf.PdfReader(io.BytesIO(data))
    if len(reader.pages) > MAX_PDF_PAGES:
        raise ApplicationError(_("It has more than %(limit)d pages.") % {"limit": MAX_PDF_PAGES})
    text = "\n".join(page.extract_text() for page in reader.pages)
    if reader.is_encrypted:  # It opened without a password, but Claude rejects every encrypted PDF.
        decrypted = io.BytesIO()
        pypdf.PdfWriter(clone_from=reader).write(decrypted)
        data = decrypted.getvalue()
    return ParsedFile(text.strip()[:MAX_TEXT_BYTES], _build_content_block("document", PDF_TYPE, data))


def _parse_image(data: bytes) -> ParsedFile:
    """Downscale the image, apply its EXIF orientation and encode it as a JPEG on a white background."""
    from PIL import Image, ImageOps  # noqa: PLC0415

    image = Image.open(io.BytesIO(data), formats=["JPEG", "PNG", "GIF", "WEBP"])
    if image.width * image.height > MAX_IMAGE_PIXELS:
        max_megapixels = MAX_IMAGE_PIXELS // 10**6
        raise ApplicationError(_("It has more than %(limit)d megapixels.") % {"limit": max_megapixels})
    image.thumbnail((MAX_IMAGE_EDGE_PIXELS, MAX_IMAGE_EDGE_PIXELS))
    foreground = ImageOps.exif_transpose(image).convert("RGBA")
    background = Image.new("RGBA", foreground.size, "white")
    jpeg = io.BytesIO()
    Image.alpha_composite(background, foreground).convert("RGB").save(jpeg, "JPEG", quality=JPEG_QUALITY)
    return ParsedFile(content_block=_build_content_block("image", "image/jpeg", jpeg.getvalue()))


def _build_content_block(block_type: str, media_type: str, data: bytes) -> dict[str, Any]:
    source = {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()}
    return {"type": block_type, "source": source}
