"""The masking rules of version 0.1.0, which must not change.

Stored texts, import hashes and tombstones were computed from their output. An import uses them only to recognize
such an item, so that it is neither duplicated nor revived. New items are stored as `sanitize_text` returns them.
"""

import re

from memory.utils.text import replace_invalid_characters

_MASK = "[masked]"

_TOKEN_PATTERN = re.compile(
    r"""
    (?<![\w-]) (?:
        sk-[\w-]{20,}                                 # Anthropic, OpenAI
      | [rs]k_(?:live|test)_\w{16,}                   # Stripe
      | (?:gh[pousr]|github_pat|hf|npm)_\w{30,} | glpat-[\w-]{20,}
      | xox[abeprs]-[\w-]{20,}                        # Slack
      | (?:AKIA|ASIA)[A-Z0-9]{16} | AIza[\w-]{35}     # AWS, Google
      | eyJ[\w-]{10,}\.[\w-]{10,}\.[\w-]{10,}         # JWT
      | [MNO][\w-]{22,28}\.[\w-]{6}\.[\w-]{27,}       # Discord
    )
    | -----BEGIN[A-Z ]{1,20}PRIVATE\ KEY----- [\w\s+/=:,]* (?:-----END[A-Z ]{1,20}-----)?
    | (?<=/api/webhooks/) \d+/[\w-]{30,}
    """,
    re.VERBOSE | re.ASCII,
)
_VALUE_CHARACTER = "[!#-&(-_a-~０-９Ａ-Ｚａ-ｚ]"
_VALUE_END = rf"(?=[.,]?(?!{_VALUE_CHARACTER}))"
# Matches a labeled value only if it contains a digit, so that "the password is forgotten" is not masked.
_LABELED_SECRET_PATTERN = re.compile(
    rf"""
    ( (?: passw(?:or)?d | passphrase | (?:api|access|secret)[_ -]?key | パスワード | 暗証番号 | APIキー
        | (?<![a-z]) pw | passcode | パスコード | パスフレーズ | secret | (?P<token> token | トークン ) )
      [*"']{{0,2}} (?: [ \u3000]{{0,3}}[:=：＝は] | \ is\b:?
                     | (?P<object> [をが] | (?: (?<=word|スワード) | (?<=pw) ) [ \u3000] (?!http) ) )
      \*{{0,2}} [\s\u3000、]{{0,3}} ["'`「『“【]?
    | bearer\ )
    (?! [0-9０-９,〜~-]{{1,20}} (?:[年月日円個回件桁万以]|まで|くらい|ほど|文字)     # a quantity
      | (?: \d{{1,3}}% | \d{{4}}[-/]\d\d?[-/]\d\d? | 1password | sha256 | oauth2 ) {_VALUE_END} )
    (?(token) (?! \d[\d,]{{0,6}}[km]? {_VALUE_END} ) )                        # トークンは4096が上限
    (?={_VALUE_CHARACTER}{{0,200}}[0-9０-９]) {_VALUE_CHARACTER}{{4,}}
    (?(object) (?= ["'`」』”】]?\ ? (?:に変|に[しす]|に設定|です|だ|[。\r\n]|$) ) )  # not トークンをAuth0で発行
    """,
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_PIN_PATTERN = re.compile(
    r"((?:(?<![a-z])pin(?: code| number|コード|番号)?|暗証番号|passcode|パスコード)(?: is)?[:=：＝はをが*\s「『]{0,4})"
    r"\d{4,8}(?![\da-z年円]|[-/.][\da-z])",
    re.IGNORECASE,
)
_URL_PASSWORD_PATTERN = re.compile(r"(://[^\s/:@]{1,100}:)(?!\d+[?#])[^\s/@]{1,200}(?=@)")


def sanitize_legacy_text(text: str) -> str:
    """Return `text` as version 0.1.0 stored it."""
    text = _TOKEN_PATTERN.sub(_MASK, replace_invalid_characters(text))
    # Group 1 of each pattern is the label before the secret, which stays.
    for pattern in (_LABELED_SECRET_PATTERN, _PIN_PATTERN, _URL_PASSWORD_PATTERN):
        text = pattern.sub(rf"\1{_MASK}", text)
    return text.strip()
