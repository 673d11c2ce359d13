"""Finds the credentials that follow a label, as in `DB_PASS=…`, "the password is …" and 「パスワードは…」."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain

from memory.utils.masking import values
from memory.utils.masking.formats import Span

MIN_PASSWORD_LENGTH = 6
MIN_KEY_LENGTH = 8

# A substring of every label and option below. Most texts contain none, and skip the slower patterns.
_HINT_PATTERN = re.compile(
    "pass|pw|psk|secret|token|key|auth|bearer|credential|sess|sid=|sig=|appid|pin|cv[cv]|code|identified"
    "| -[puaw]|--user|wifi:|\\.login|パス|暗証|暗号|合言葉|トークン|キー|シークレット|コード"
)
_LABEL_PATTERN = re.compile(
    r"""
    (?=[abciklmprstアキシセトパラ暗合])  # the first characters of the labels, which makes the search faster
    (?: (?P<password> pass(?:w(?:or)?d|[ _-]?phrase|code) | (?:require|store)pass | identified\ by(?=\ ')
                    | sshpass(?:\ -p)? | (?<![a-z])(?:pw|psk) | パスワード | パスフレーズ | パスコード | パスワ
                    | 暗証番号 | 暗号化?キー | セキュリティキー | 合言葉 )
      | (?P<pass> (?<![a-z])(?:pass|pwd) | (?-i:(?<=[a-z])(?:Pass|Pwd)) | (?<![ァ-ー])パス )
      | (?P<secret> (?:api|access|secret|private|auth|license|master|account)[ _-]?key | secret | token
                  | (?<![a-z])bearer | (?:API|アクセス|シークレット|ライセンス)\ ?キー | トークン | シークレット )
      | (?P<key> (?:(?<![a-z])key|(?-i:(?<=[a-z])Key|KEY)|キー)
                 (?<!public.key) (?<!publickey) (?<!cache.key) (?<!cachekey)
                 (?<!potency.key) (?<!potencykey) (?<!pubkey)
               | credentials? | auth(?:orization)? | (?:session(?:_?id)?|(?<![a-z])sid)(?==)
               | (?<=[?&])(?:sig|appid) ) )
    (?: _?\d | _(?:base|prod|production|dev|staging|old|new|value|confirm(?:ation)?) )?
    (?! (?<=[a-z0-9])[a-z0-9_] )
    (?: (?P<assignment>
            (?: ["'`]\]? | \*\* | 】 | \ ?[(（][^()（）\n]{1,30}[)）] | :\ ?&?(?:str|string)(?=\ ?=)
              | \ (?:for|to|of|on)(?:\ [\w'.-]{1,30}){1,4}(?=:\ ) )?
            [ \t\u3000]{0,20} (?: := | => | =(?!=) | :(?!:) | [：＝→] ) (?:\*\*(?!\*))?
          | >(?=[^<\s]{1,200}</) | "?\r?\n\ {0,40}value: | \((?=["']) | 】 )
        (?: [ \t\u3000]{0,20} (?:(?:basic|token|bot)\ )? | (?<=[:：*])\r?\n(?![ \t]) )
      | (?P<statement>
            (?: \ (?:for|to|of|on|at)(?:\ [\w'.-]{1,30}){1,4} )? (?:\ is|\ was|'s|\ to)
            (?:\ (?:now|still|just|set\ to))? :?[ ]
          | (?:\ ?[(（][^()（）\n]{1,30}[)）])? \ ?(?:は|って|なら)[、:：]?[ \u3000\n]{0,2} )
      | (?P<adjacent> \ ?[をがも、][ \u3000]? | \ [|-]\  | [ \t\u3000]{1,3} | (?=[「『]) | (?<![!-~])
                    | (?-i:(?<=[A-Z]))["'],\ ?(?=["']) ) )
    (?: (?P<quote> ["'`「『“【] | \*\*(?!\*) ) (?P<quoted> [ !#-&(-_a-~０-９Ａ-Ｚａ-ｚ]{4,300}? )
        (?: (?P=quote) | [」』”】] )
      | (?P<bare> [!#-&(-_a-~０-９Ａ-Ｚａ-ｚ]{4,300} ) (?![:=]?["'`]\w) )
    """,
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
_PIN_PATTERN = re.compile(
    r"""
    (?=[cpsセパ暗])
    (?: (?: (?<![a-z])pin(?:[ _]?(?:code|number|コード|番号))? | 暗証番号 | passcode | パスコード )
        (?:\ for(?:\ [a-z']{1,20}){1,3}(?=\ is|:))? (?:\ is|\ to)? [:=：＝はをが、*\s「『"']{0,4} (?P<pin>\d{4,8})
      | (?: (?<![a-z])cv[cv]2? | security\ code | セキュリティコード ) (?:\ is)? [:=：は\s]{0,3} (?P<code>\d{3,4}) )
    (?! [\da-z年円] | [-/.,][\da-z] )
    """,
    re.VERBOSE | re.IGNORECASE,
)
_COMMAND_OPTION_PATTERN = re.compile(
    r"""
    (?: mysql(?:dump|admin)? \ [^\n|;]{0,120}? (?<=\ )-p | redis-cli \ [^\n|;]{0,120}? (?<=\ )-a[ ]
      | curl \ [^\n|;]{0,200}? (?<=\ )(?:-u|--user)\ ["']?[\w.@-]{0,100}:
      | \.login\(["'][\w.@+-]{1,100}["'],\ ?(?=["']) )
    ["']? ([!#-&(-_a-~]{4,200})
    """,
    re.VERBOSE | re.ASCII,
)
# Options that have other meanings too, as in `mkdir -p` and `docker run -u node:node`.
_AMBIGUOUS_OPTION_PATTERN = re.compile(
    r"""
    [ ] (?: (?:-[uUa]|--(?:proxy-)?user|--auth|--creds) [ =]["']? [\w.@-]{0,100}[:%]
          | (?:-[uUD]|--user(?:name)?) \ \S{1,100} (?:\ [^\s|;&]{1,60}){0,6}? \ -[pPw]\ ["']?
          | -P\ ["']? | -p["']? )
    ([!#-&(-_a-~]{6,200})
    """,
    re.VERBOSE | re.ASCII,
)
_WIFI_QR_CODE_PATTERN = re.compile(r"WIFI:(?:[A-Z]:[^;\n]{0,64};){0,4}P:([^;\n]{8,64});")
# Where an unquoted value ends: before the next parameter, a closing tag, or trailing punctuation.
_VALUE_END_PATTERN = re.compile(r"[,;&][\w.-]{1,40}[=:]|;[A-Z][a-z]+$|</|\\n|[.,;:)\]}\\]{1,9}$")
_VALUE_REMAINDER_PATTERN = re.compile(r"[\w+/=.~%-]*", re.ASCII)
_UNIT_PATTERN = re.compile(
    r"[年月日円個回件桁万以秒分時]|まで|くらい|ほど|文字| (?:char|digit|bit|byte|time|day|second|iteration)"
)
# The end of a sentence that states a value, unlike 「パスワードがWindows11で通らない」.
_STATEMENT_END_PATTERN = re.compile(
    r"[\"'`」』”】]? ?(?:に変|に[しすな]|に設定|です|だ|ね|よ|で(?:入|ログイン|お願い|[す。]|$)|[。\r\n|]|$)"
)
_CLAUSE_END_PATTERN = re.compile(r"[.,;]?(?:[ \t]*(?:$|[\r\n#|])| -)")
_SUBJECT_PARTICLES = frozenset("がも")
_LINE_END_PATTERN = re.compile(r"\r?\n|$")
_TEST_NAME_OR_ADDRESS_PATTERN = re.compile(r"[Tt]est[_A-Z].*|[\w.-]+:\d+")
_TICKET_PREFIX_PATTERN = re.compile(
    r"(?<![a-z])(?:boarding|rail|jr|bus|transit|commuter|ski|lift|season|day|annual|parking|museum) \Z",
    re.IGNORECASE,
)
_LABEL_WORD_PATTERN = re.compile(r"pass|pwd|secret|token|key", re.IGNORECASE)
_PASSPHRASE_PATTERN = re.compile(r"[A-Za-z]{3,}(?:-[A-Za-z]{3,}){2,}")
# Letters that end in a symbol, or that start in lower case and have two capitals in a row.
_IRREGULAR_WORD_PATTERN = re.compile(r"[A-Za-z]*[a-z][A-Z][A-Za-z]*[!@#$%^&*]+|[a-z]{1,2}[A-Z]{2}[A-Za-z]*")
_PASSWORD_SYMBOL_PATTERN = re.compile(r"[A-Za-z][!@#$%^&*+]+[A-Za-z]")


@dataclass(frozen=True)
class _LabeledValue:
    """A match of _LABEL_PATTERN, with the bounds of its value."""

    match: re.Match[str]
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.match.string[self.start : self.end]

    @property
    def is_environment_variable(self) -> bool:
        """Whether the label is in upper case and assigned as in a shell or in YAML, unlike in code."""
        match = self.match
        return (
            match["assignment"] in ("=", ":")
            and match.string[match.start() : match.start("assignment")].isupper()
            and (match["assignment"] == "=" or match.string[match.start() - 1 : match.start()] == "_")
            and not match.string.startswith((",", ")"), self.end)
        )

    def is_followed_by(self, pattern: re.Pattern[str]) -> bool:
        return bool(pattern.match(self.match.string, self.end))


def find_labeled_spans(text: str) -> Iterator[Span]:
    if not _HINT_PATTERN.search(text.lower()):
        return
    yield from _find_assigned_spans(text)
    for match in _PIN_PATTERN.finditer(text):
        if match["code"]:
            yield match.span("code")
        elif not _is_hardware_pin(match):
            yield match.span("pin")
    for match in chain(_COMMAND_OPTION_PATTERN.finditer(text), _WIFI_QR_CODE_PATTERN.finditer(text)):
        if not values.is_placeholder(match[1]):
            yield match.span(1)
    for match in _AMBIGUOUS_OPTION_PATTERN.finditer(text):
        if (
            values.has_password_form(match[1])
            or (match[1].isalnum() and values.has_random_case(match[1]))
            or values.is_random_token(match[1])
        ):
            yield match.span(1)


def _is_hardware_pin(match: re.Match[str]) -> bool:
    """Return whether "pin" is a connector or a verb: in lower case with no separator, or after "GPIO"."""
    preceding_text = match.string[max(0, match.start() - 12) : match.start()].lower()
    is_possessive = preceding_text.endswith(("my ", "card ", "sim "))
    return "gpio" in preceding_text or (match[0] == f"pin {match['pin']}" and not is_possessive)


def _find_assigned_spans(text: str) -> Iterator[Span]:
    offset = 0
    while match := _LABEL_PATTERN.search(text, offset):
        start, end = match.span("quoted" if match["quoted"] else "bare")
        if match["bare"] and (value_end := _VALUE_END_PATTERN.search(text, start, end)):
            end = value_end.start()
        if not _is_credential(_LabeledValue(match, start, end)):
            # The value may itself contain a label, as in `url=/login?token=…`.
            offset = max(start - 1, match.start() + 1)
            continue
        if match["bare"] and end == match.end() and (remainder := _VALUE_REMAINDER_PATTERN.match(text, end)):
            end = remainder.end()
        yield start, end
        offset = end


def _is_credential(value: _LabeledValue) -> bool:
    match, text = value.match, value.text
    if len(text) < 4 or "[masked" in text or values.is_ordinary_value(text):
        return False
    if values.is_random_token(text):
        return not (match["key"] and match["adjacent"] is not None and not match["quoted"])
    if match["bare"] and values.is_expression(text):
        return False
    if match["key"]:
        is_setting = match["key"] == "KEY" and match["assignment"]
        is_long_word = len(text) >= 24 and text.isalnum()
        return bool(is_setting) and (
            is_long_word or values.has_password_form(text) or values.contains_random_token(text)
        )
    if not text.strip("0123456789０１２３４５６７８９,-~") and value.is_followed_by(_UNIT_PATTERN):
        return False
    if match["adjacent"] is not None and not _is_adjacent_value(value):
        return False
    return _is_key(value) if match["secret"] else _is_password(value)


def _is_adjacent_value(value: _LabeledValue) -> bool:
    """Return whether a word with only a space or a particle after the label is that label's value."""
    match = value.match
    if match.string.endswith("--", 0, match.start()) or match[0].lower().startswith(
        ("sshpass", "identified")
    ):
        return True
    if match["quoted"] and match["password"] and match[0].startswith("PASSWORD '"):
        return True
    has_digit = any(map(str.isdecimal, value.text))
    is_at_end = value.is_followed_by(_STATEMENT_END_PATTERN) or value.is_followed_by(_CLAUSE_END_PATTERN)
    is_long_password = (
        bool(match["password"])
        and len(value.text) >= MIN_KEY_LENGTH
        and not _SUBJECT_PARTICLES & set(match["adjacent"])
    )
    return (
        (has_digit or values.has_random_case(value.text))
        and (is_at_end or is_long_password or bool(match["quoted"]))
        and not values.is_slug(value.text)
    )


def _is_key(value: _LabeledValue) -> bool:
    """Judge a value that is not random after a label such as "token", which often names something else."""
    text = value.text
    if len(text) < MIN_KEY_LENGTH or text.isdecimal() or " " in text or _is_variable_name(value):
        return False
    if value.is_environment_variable and value.match["assignment"] == "=":
        return True
    if _PASSWORD_SYMBOL_PATTERN.search(text) and any(map(str.isdecimal, text)):
        return True
    if values.contains_random_token(text):
        return True
    return any(map(str.isdecimal, text)) and not values.is_slug(text)


def _is_password(value: _LabeledValue) -> bool:
    match, text = value.match, value.text
    if _is_variable_name(value) or (match["pass"] and _is_other_use_of_pass(value)):
        return False
    if " " in text:
        return "phrase" in match[0].lower() and text.islower() and not _LABEL_WORD_PATTERN.search(text)
    if value.is_environment_variable and (match["assignment"] == "=" or not text.istitle()):
        return len(text) >= MIN_PASSWORD_LENGTH or not text.isalpha()
    if text.isdecimal():
        return bool(match["password"]) or len(text) >= MIN_KEY_LENGTH
    if len(text) < MIN_PASSWORD_LENGTH:
        return bool(match["password"] and match["assignment"]) and any(map(str.isdecimal, text))
    if any(map(str.isdecimal, text)) or _PASSWORD_SYMBOL_PATTERN.search(text):
        return True
    if _LABEL_WORD_PATTERN.search(text):
        return False
    if values.has_random_case(text) or (match["assignment"] and _IRREGULAR_WORD_PATTERN.fullmatch(text)):
        return True
    if match["pass"]:
        return False
    if match["quoted"] or _PASSPHRASE_PATTERN.fullmatch(text):
        return True
    if match[0].endswith(f"={text}") and value.is_followed_by(_LINE_END_PATTERN):  # a configuration file
        return len(text) >= MIN_KEY_LENGTH and text.isalpha()
    # In Japanese prose, a word in lower-case ASCII stands out as a value.
    is_japanese = not match["password"].isascii()
    return is_japanese and text.islower() and value.is_followed_by(_STATEMENT_END_PATTERN)


def _is_other_use_of_pass(value: _LabeledValue) -> bool:
    """Return whether "pass" is a ticket, a test result, a proxy directive, or a verb before a piece of code."""
    start = value.match.start()
    if _TICKET_PREFIX_PATTERN.search(value.match.string, max(0, start - 12), start):
        return True
    is_verb = value.match["quote"] == "`" and not value.match["assignment"]
    return is_verb or bool(_TEST_NAME_OR_ADDRESS_PATTERN.fullmatch(value.text))


def _is_variable_name(value: _LabeledValue) -> bool:
    """Return whether the value is the name of a variable, such as `new_password1` or `DB_PASSWORD`."""
    text = value.text
    if not text.isidentifier() or not _LABEL_WORD_PATTERN.search(text):
        return False
    if text.isupper():
        return "_" in text
    is_code = value.match["bare"] and not value.match["statement"] and not value.is_environment_variable
    return bool(is_code) and not re.search(r"\d\d|\d[a-z]", text)
