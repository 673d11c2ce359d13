"""Finds the credentials that their format identifies: provider tokens, private keys, URLs and card numbers."""

import re
from collections.abc import Iterator

from memory.utils.masking.values import is_placeholder

Span = tuple[int, int]

# The lookbehind lets a token start only at the start of a word, so each word is scanned once.
_PROVIDER_TOKEN_PATTERN = re.compile(
    r"""
    (?<![\w-]) (?:
        sk-(?=[\w-]{0,60}[A-Z0-9]{2}|ant-|proj-)[\w-]{20,}                # Anthropic, OpenAI, OpenRouter
      | (?:gsk_|xai-|pplx-|r8_|hf_|pcsk_|lsv2_[ps][tk]_|tvly-(?:dev-|prod-)?)[A-Za-z0-9]\w{29,}  # model APIs
      | (?:[rs]k_(?:live|test)|whsec)_\w{16,}                             # Stripe
      | (?:sq0(?:atp|csp)-|shp(?:at|ca|pa|ss)_)[\w-]{22,}                 # Square, Shopify
      | (?:gh[pousr]|github_pat)_\w{30,} | gl(?:pat|rt|dt|ptt)-[\w-]{20,} # GitHub, GitLab
      | (?:npm|rubygems)_[A-Za-z0-9]{30,} | pypi-AgE[\w-]{30,} | dckr_pat_[\w-]{20,}
      | (?:xox[abceprs]|xapp)-[\w-]{20,}                                  # Slack
      | (?:AKIA|ASIA)[A-Z0-9]{16}\b                                       # AWS
      | AIza[\w-]{35} | GOCSPX-[\w-]{20,} | ya29\.[\w.-]{30,} | 1//0[\w-]{30,}  # Google
      | [\w.~-]{3}\dQ~[\w.~-]{31,34}                                      # Microsoft Entra
      | (?:ntn|secret)_[A-Za-z0-9]{40,} | lin_api_\w{30,} | figd_[\w-]{30,}  # Notion, Linear, Figma
      | ATATT3[\w=-]{40,} | pat[A-Za-z0-9]{14}\.[0-9a-f]{64} | PMAK-[\w-]{40,}  # Atlassian, Airtable, Postman
      | SG\.[\w-]{20,24}\.[\w-]{39,} | xkeysib-[\w-]{60,}                 # SendGrid, Brevo
      | (?:key-|SK)[0-9a-f]{32}\b | [0-9a-f]{32}-us\d\d?\b                # Mailgun, Twilio, Mailchimp
      | (?:do[opr]_v1|sbp|sb_secret|nfp|glsa|sntry[su]|pscale_(?:pw|tkn))_[\w=+/-]{30,}  # hosting
      | dapi[0-9a-f]{32}\b | (?:hv[sb]|dp\.(?:pt|st))\.[\w.-]{30,}        # Databricks, Vault, Doppler
      | tskey-[a-z]+-\w+-\w{20,} | AGE-SECRET-KEY-1\w{50,}                # Tailscale, age
      | eyJ[\w-]{10,}\.[\w-]{10,}\.[\w-]{10,}                             # JWT
      | [MNO][\w-]{22,28}\.[\w-]{6}\.[\w-]{27,}                           # Discord
    )
    | (?<!\d) \d{8,10}:AA[\w-]{30,}                                       # Telegram, also after "/bot"
    | (?<=/api/webhooks/) \d+/[\w-]{30,}                                  # Discord
    | (?<=hooks\.slack\.com/services/) T\w+/B\w+/\w{20,}
    """,
    re.VERBOSE | re.ASCII,
)
# The shortest run of printable ASCII that contains a provider token.
_LONG_WORD_PATTERN = re.compile(r"[!-~]{20,}")
_PRIVATE_KEY_PATTERN = re.compile(
    r"""
    -----BEGIN[A-Z ]{1,20}PRIVATE\ KEY(?:\ BLOCK)?-----
    (?: (?:[\w\s+/=:,.\\>]|-(?!-)){8,} -----END[A-Z ]{1,40}-----
      | (?: (?:\s|\\[rn]){1,20} [A-Za-z0-9+/=]{16,} )+ )                  # a truncated key
    """,
    re.VERBOSE | re.ASCII,
)
_URL_PASSWORD_PATTERN = re.compile(
    r"://[^\s/:@\"']{0,100}:(?!\d+[?#])([^\s/\"']{1,200})@(?=[\w\[$<{])", re.ASCII
)
_CARD_NUMBER_PATTERN = re.compile(
    r"""
    \d (?<![0-9A-Za-z_./=#+-]\d) (?<!\d\d) (?<!\d{4}\ \d) \d{3} ([ \u3000-]?)
    (?: \d{4} \1 \d{4} \1 \d{4} | \d{6} \1 \d{4,5} )
    (?! [A-Za-z_] | [.-]?\d | \ \d{4}\b )
    """,
    re.VERBOSE,
)
# Visa, Mastercard, JCB, Discover and UnionPay have 16 digits, American Express 15, and Diners Club 14.
_CARD_ISSUER_PATTERN = re.compile(r"(?:4\d|5[1-5]|2[2-7]|35|6[0245])\d{14}|3[47]\d{13}|3[068]\d{12}")


def find_credential_spans(text: str) -> Iterator[Span]:
    for word in _LONG_WORD_PATTERN.finditer(text):
        for match in _PROVIDER_TOKEN_PATTERN.finditer(text, *word.span()):
            yield match.span()
    if "PRIVATE KEY" in text:
        yield from (match.span() for match in _PRIVATE_KEY_PATTERN.finditer(text))
    for match in _URL_PASSWORD_PATTERN.finditer(text):
        if not is_placeholder(match[1]):
            yield match.span(1)
    for match in _CARD_NUMBER_PATTERN.finditer(text):
        if _is_card_number(match[0]):
            yield match.span()


def _is_card_number(text: str) -> bool:
    """Return whether the digits of `text` have an issuer's prefix and length, and pass the Luhn check."""
    digits = [int(character) for character in text if character.isdecimal()]
    checksum = sum(digits[::-2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[-2::-2])
    return checksum % 10 == 0 and bool(_CARD_ISSUER_PATTERN.fullmatch("".join(map(str, digits))))
