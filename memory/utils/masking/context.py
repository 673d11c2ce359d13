"""Finds the credentials that have no label, by their form and by the words near them."""

import re
from collections.abc import Iterator

from memory.utils.masking import values
from memory.utils.masking.formats import Span

CONTEXT_LENGTH = 100

# A whole word or the end of `user:password`, so never a part of a URL or a path.
_WORD_PATTERN = re.compile(
    r"(?<![!#-&*-_a-~])(?![A-Za-z]{1,31}(?![!-~]))(?:[a-z]{2,20}:)?"
    r"([A-Za-z0-9][\w!@#$%^&*+/.-]{5,400}[\w!@#$%^&*+]={0,2})",
    re.ASCII,
)
_WORD_END_PATTERN = re.compile(r"[.,;:?)]{0,3}(?![!#-&(-_a-~])")
_KEY_MENTION_PATTERN = re.compile(
    r"(?<![a-z])(?:token|secret|(?:api)?key|credential|auth)s?(?![a-z])|トークン|キー(?![ァ-ー])|シークレット|鍵|認証"
)
_PASSWORD_MENTION_PATTERN = re.compile(
    r"(?<![a-z])(?:(?:ht|ch|smb)?pass(?:word|wd|phrase|code)|pw|creds|credentials?"
    r"|(?:log|sign)(?:ged|ed|ging|ing)?[ -]?(?:in|on)(?:to)?|unlock"
    r"|wi-?fi(?= is|は|:)|(?:admin|root) ?/)(?![a-z])"
    r"|パスワ|パス(?![ァ-ー])|合言葉|暗証|ログイン|サインイン|認証|で入れ|って入[れ力]|と入力"
)
# The end of a text that introduces an identifier, a digest, an account name or a public key.
_IDENTIFIER_LABEL_PATTERN = re.compile(
    r"(?:(?<![a-z])(?:ids?|[ugs]uid|ssid|sid|sha\d*|md5|as|for|from|on|in|into|-[udhn]|ssh-\w+|nistp\d+)|(?-i:Id|ID)|hash|sum"
    r"|digest|commit|revert|fingerprint|nonce|etag|cursor|serial|base64|decode|pub(?:lic|lishable)?.?key|user(?:name)?"
    r"|account|network|connect|host|branch|model|version|error|request|folder|file|container"
    r"|公開鍵|ユーザー?名?|アカウント名?|コミット|ハッシュ値?|番号|型番|シリアル|エラー|フィンガープリント)"
    r"(?: is)?[ \u3000:：=はが、「\"'`(]{0,5}\Z",
    re.IGNORECASE,
)
# A product, a version or a coupon code has no symbol, and either few digits or no lower-case letter.
_UNLIKE_NAME_PATTERN = re.compile(r"[!@#$%^&*]|[a-z].*\d{4}|\d{4}.*[a-z]|\d\D+\d\D+\d")
_STANDALONE_TOKEN_PATTERN = re.compile(r"(?![a-z]+_|AAAA|MII|iVBOR|Qm)[\w-]{32,256}")
_BASE64_LINES_PATTERN = re.compile(r"[\w+/]{40}\s+[\w+/]{40}", re.ASCII)
_APP_PASSWORD_PATTERN = re.compile(r"(?<![a-z])(?<![a-z] )[a-z]{4}(?: [a-z]{4}){3}(?! ?[a-z])")
_CONSONANT_CLUSTER_PATTERN = re.compile(
    r"[^aeiouy ]{4}|[jqxz][^aeiouyt ]|\b[^aeiouy ]{3}(?<!thr|str|spr|shr)"
)
_APP_PASSWORD_MENTION_PATTERN = re.compile(r"app.?pass|アプリ ?パス")


def find_unlabeled_spans(text: str) -> Iterator[Span]:
    for match in _WORD_PATTERN.finditer(text):
        if _WORD_END_PATTERN.match(text, match.end()) and _is_credential(match):
            yield match.span(1)
    for match in _APP_PASSWORD_PATTERN.finditer(text):
        context = _get_context(match)
        is_random = _CONSONANT_CLUSTER_PATTERN.search(match[0])
        if _APP_PASSWORD_MENTION_PATTERN.search(context) or (
            is_random and _PASSWORD_MENTION_PATTERN.search(context)
        ):
            yield match.span()


def _is_credential(match: re.Match[str]) -> bool:
    word, text = match[1], match.string
    if len(word) < 2 * values.MIN_RANDOM_LENGTH and not any(map(str.isdecimal, word)):
        return False
    is_random = "." not in word and values.is_random_token(word)
    is_password = values.has_password_form(word) and _UNLIKE_NAME_PATTERN.search(word)
    if not (is_random or is_password) or values.is_ordinary_value(word):
        return False
    if _IDENTIFIER_LABEL_PATTERN.search(text, max(0, match.start(1) - 24), match.start(1)):
        return False
    if _BASE64_LINES_PATTERN.search(text, max(0, match.start() - 45), match.end() + 45):
        return False
    context = _get_context(match)
    if _PASSWORD_MENTION_PATTERN.search(context) or (is_random and _KEY_MENTION_PATTERN.search(context)):
        return True
    return bool(_STANDALONE_TOKEN_PATTERN.fullmatch(word)) and values.has_random_case(word)


def _get_context(match: re.Match[str]) -> str:
    """Return the text around `match` on its line in lower case, or the previous line if `match` starts a line."""
    before = match.string[max(0, match.start() - CONTEXT_LENGTH) : match.start()]
    after = match.string[match.end() : match.end() + CONTEXT_LENGTH]
    return (before.rstrip("\r\n`").rpartition("\n")[2] + " " + after.partition("\n")[0]).lower()
