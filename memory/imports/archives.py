"""Extracts a zip into a private temporary directory for the duration of an import."""

import os
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from django.core.files import File
from django.utils.translation import gettext as _

from memory.imports.files import MB
from memory.utils.errors import ApplicationError
from memory.utils.files import create_temporary_directory

MAX_ARCHIVE_BYTES = 500 * MB
MAX_EXTRACTED_BYTES = 2000 * MB
MAX_FILE_COUNT = 100_000
# zipfile cannot decompress the other methods in chunks of bounded size.
SUPPORTED_COMPRESSION_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
ENCRYPTED_FLAG = 0x1


class InvalidArchiveError(ApplicationError):
    """The zip is damaged, unsupported or too large, so none of it is imported."""


@contextmanager
def extract_archive(archive: "Path | File[bytes]", name_encoding: str) -> Iterator[Path]:
    """Yield a temporary directory with the contents of `archive`.

    `name_encoding` decodes the file names that the zip does not flag as UTF-8.
    """
    with create_temporary_directory() as temporary_directory:
        # A top-level README takes its title from this directory, so the name must be the same in every run.
        output_directory = temporary_directory / "zip"
        output_directory.mkdir()
        try:
            _extract_members(archive, output_directory, name_encoding)
        except UnicodeError:
            raise InvalidArchiveError(
                _(
                    "The file names in this zip are not UTF-8: choose their encoding, "
                    "cp932 for a zip from Japanese Windows (on the command line, --zip-encoding cp932)."
                )
            ) from None
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError, ValueError) as error:
            raise InvalidArchiveError(
                _("This zip cannot be unpacked: %(error)s.") % {"error": error}
            ) from error
        yield output_directory


def _extract_members(archive: "Path | File[bytes]", output_directory: Path, name_encoding: str) -> None:
    archive_size = archive.stat().st_size if isinstance(archive, Path) else archive.size
    if archive_size > MAX_ARCHIVE_BYTES:
        raise _build_limit_error()
    with zipfile.ZipFile(archive, metadata_encoding=name_encoding) as zip_file:
        members = zip_file.infolist()
        if len(members) > MAX_FILE_COUNT or sum(member.file_size for member in members) > MAX_EXTRACTED_BYTES:
            raise _build_limit_error()
        for member in members:
            if member.compress_type not in SUPPORTED_COMPRESSION_METHODS or member.flag_bits & ENCRYPTED_FLAG:
                raise InvalidArchiveError(
                    _("This zip is encrypted or unusually compressed; unpack it and import the directory.")
                )
            member.filename = member.filename.replace("\\", "/")  # Windows PowerShell writes backslashes.
            modified_time = time.mktime((*member.date_time, 0, 0, -1))
            # extract() stays inside the directory, stops at the declared size and creates no symlinks.
            extracted_path = zip_file.extract(member, output_directory)
            os.utime(extracted_path, (modified_time, modified_time))


def _build_limit_error() -> InvalidArchiveError:
    return InvalidArchiveError(
        _(
            "A zip may be %(packed)d MB, and hold %(files)d files or %(unpacked)d MB; "
            "unpack it and import the directory."
        )
        % {"packed": MAX_ARCHIVE_BYTES // MB, "files": MAX_FILE_COUNT, "unpacked": MAX_EXTRACTED_BYTES // MB}
    )
