"""Classifies the value after a label by its form: random, chosen by a person, or not a credential."""

import re

MIN_RANDOM_LENGTH = 16

_PLACEHOLDER_PATTERN = re.compile(
    r"""
      \$[A-Z_][A-Z0-9_]* | \$[a-z_]+\d? | \$\d | \$[{(].* | %\w+% | %[s(].* | [#]?\{.* | <[\w -]+>? | \[[\w -]*\]?
    | .*(?: \$\{ | \{\w*\} | \*{3} | \.{3} | (?i:xxxx) ).* | [!-/:-@\[-`{-~ ]+ | (?i:x+)
    | (?i: (?:.*[_-])? your[_-].* | .*[_-]here | change[_-]?(?:me|it) | pass(?:w(?:or)?d)? | pwd? | secret
         | token | true | false | none | null | undefined | string | required | optional | redacted | hidden | default
         | (?:en|dis)abled | example | placeholder )
    """,
    re.VERBOSE | re.ASCII,
)
_LOCATION_PATTERN = re.compile(
    r"""
      (?: [a-z][a-z0-9+]{1,10}:// | arn: | (?:~|\.{1,2}|\$\w+)/ | [A-Za-z]:[\\/] | \\\\
        | /(?:[a-z][a-z0-9_.-]+|[A-Z][a-z]+)(?:/|$) ) .*
    | \.[a-z][\w./-]* | [a-z][a-z0-9_.-]+(?:/[a-z0-9_.-]+)+/?
    | [\w./-]+\.(?:txt|json|ya?ml|toml|env|pem|key|md|py|[jt]s|conf|ini|kdbx|gpg|csv|xlsx?|pdf|html|com|org|net|jp)
    """,
    re.VERBOSE | re.ASCII,
)
_QUANTITY_PATTERN = re.compile(
    r"""
      [$~+-]? \d{1,3}(?:,\d{3})+ (?:\.\d+)? [a-z]{0,3} (?:/.*)?
    | \$[\d.]+[kKM]?(?:/.*)? | v?\d+(?:\.\d+)+ [\w%/-]{0,8}
    | \d{1,3} (?:[-~/]\d{1,3})? (?:[%+]|-[a-z]+)? | \d{4}[-/]\d\d?[-/]\d\d?(?:T.*)? | \d\d?:\d\d
    | \d{1,4} (?i:[kmg]b?|m?s|min|h|days?|bits?|bytes?|chars?|px|th)
    """,
    re.VERBOSE | re.ASCII,
)
# Names of algorithms and products that contain a digit, as in "the password is base64-encoded".
_TECHNICAL_TERM_PATTERN = re.compile(
    r"(?:1password|(?:sha|aes|rsa|utf|base|[her]s)-?(?:8|16|32|64|128|256|384|512|2048|4096)|sha-?1|md5|argon2"
    r"|(?:office|microsoft|windows|python|iphone|ubuntu|server|excel)\d+|pbkdf2|oauth2|auth0|wpa[23]|fido2|ed25519)(?:id|url)?(?:[-_][a-z0-9]+)*",
    re.IGNORECASE,
)
_EXPRESSION_PATTERN = re.compile(
    r"""
      [!&*@(\[]* (?: [A-Za-z_$] | (?=\w*(?:[a-z]{3}|[A-Z]{3}|_))[A-Za-z_$]\w* | [a-z]{2}\d?
                  | \w+(?=\.[a-z_]{3}) )
      (?: (?:[?!]?\.|->|::) [A-Za-z_$]\w* )* (?: [(\[] | <[A-Za-z]+[,<>] ) [^@#^~]*
    | [!&*@(\[]* (?: [a-z_$][A-Za-z_]*\d? | [A-Z]\w*(?=\.[A-Z_]{2}) | [A-Za-z_]+(?=\D*$) )
      (?: (?:[?!]?\.|->|::) [A-Za-z_$]\w* )+ (?:[!?]|[,;:)\]}|&=+].*)?
    | [(\[] [^!@#^~]* | [A-Za-z_]+ [,;)\]}|=] [^!@#^~]*
    """,
    re.VERBOSE | re.ASCII,
)
_PASSWORD_FORM_PATTERN = re.compile(
    r"""
      [A-Za-z]{3,}[a-z][_.-]?\d{3,8}[A-Za-z]* | [a-z]{5,}\d\d | [A-Z]?[a-z]{3,}\d\d?[A-Za-z][a-z]{2,}  # words
    | (?=.*[A-Za-z]{2}) (?=.*\d) (?![a-z]+[#@]\w+$) [\w-]+[!@#$%^&*][\w!@#$%^&*-]*  # with a symbol
    | [A-Z][a-z]{2,}-?[A-Z][a-z]{2,}-?\d\d+                               # two words and a number
    """,
    re.VERBOSE | re.ASCII,
)
_TOKEN_ALPHABET_PATTERN = re.compile(r"[\w+/=.~:|%-]+", re.ASCII)
_UUID_PATTERN = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_SEGMENT_PATTERN = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
_HEX_PATTERN = re.compile(r"(?=[0-9]{0,30}[a-f])[0-9a-f]{16}", re.IGNORECASE)
# Words average more characters per segment than this; random base62 averages about two.
_MAX_RANDOM_SEGMENT_LENGTH = 3.2


def is_placeholder(value: str) -> bool:
    """Return whether `value` is a variable reference, a template field, a keyword or an elided value."""
    return bool(_PLACEHOLDER_PATTERN.fullmatch(value))


def is_ordinary_value(value: str) -> bool:
    """Return whether `value` is a placeholder, a path, a URL, a quantity or a technical term."""
    patterns = (_PLACEHOLDER_PATTERN, _LOCATION_PATTERN, _QUANTITY_PATTERN, _TECHNICAL_TERM_PATTERN)
    return any(pattern.fullmatch(value) for pattern in patterns)


def is_expression(value: str) -> bool:
    """Return whether `value` starts a call, a subscript, an attribute access or a list of arguments."""
    return bool(_EXPRESSION_PATTERN.fullmatch(value))


def is_random_token(value: str) -> bool:
    """Return whether `value` has the form of a generated key: hexadecimal, a UUID, base62 or base64."""
    if len(value) < MIN_RANDOM_LENGTH or not _TOKEN_ALPHABET_PATTERN.fullmatch(value):
        return False
    if _UUID_PATTERN.search(value) or _HEX_PATTERN.search(value):
        return True
    if value.islower() or value.isupper():
        return any(
            len(part) >= MIN_RANDOM_LENGTH and _count_segments(part) > 4 for part in re.split(r"[\W_]", value)
        )
    return has_random_case(value)


def has_random_case(value: str, max_segment_length: float = _MAX_RANDOM_SEGMENT_LENGTH) -> bool:
    """Return whether `value` alternates between upper case, lower case and digits more often than words do."""
    segments = _SEGMENT_PATTERN.findall(value)
    is_mixed_case = not (value.islower() or value.isupper())
    total_length = sum(map(len, segments))
    return is_mixed_case and len(segments) > 3 and total_length < max_segment_length * len(segments)


def has_password_form(value: str) -> bool:
    """Return whether `value` mixes letters, digits and symbols in a way that few names of products do."""
    if re.fullmatch(r"(?:0x)?[0-9a-f]+", value, re.IGNORECASE):
        return False
    if value.isalnum() and (_has_interleaved_digits(value) or has_random_case(value, max_segment_length=2.7)):
        return True
    return bool(_PASSWORD_FORM_PATTERN.fullmatch(value))


def contains_random_token(value: str) -> bool:
    """Return whether a part of `value` is random, as after a prefix such as `django-insecure-`."""
    runs = re.findall(r"[\w-]+", value)
    chunks = re.findall(r"(?=([A-Za-z0-9]{16}))", value)
    return any(map(is_random_token, runs)) or any(_count_segments(chunk) > 6 for chunk in chunks)


def is_slug(value: str) -> bool:
    """Return whether `value` is a name such as k8s-secret-name: joined parts, at least half of them words."""
    parts = re.split(r"[-_.:/]", value)
    return len(parts) > 1 and 2 * sum(part.isalpha() for part in parts) >= len(parts)


def _has_interleaved_digits(value: str) -> bool:
    if value.isupper():
        return len(value) >= 12 and _count_segments(value) > 2
    return len(re.findall(r"\d+", value)) > 2 or (value.islower() and _count_segments(value) > 4)


def _count_segments(value: str) -> int:
    return len(_SEGMENT_PATTERN.findall(value))
