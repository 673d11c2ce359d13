"""Credentials are templates that `expand_template` fills in, so that none is in the repository."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.masking import build_long_inputs, expand_template, is_secret_removed, measure_milliseconds
from memory.utils.masking import mask_credentials

CREDENTIAL_TEMPLATES = [
    "キーは⟦sk-ant-api03-{base64url:90}⟧です",
    "export GITHUB=⟦ghp_{base62:36}⟧",
    "bot ⟦{digits:10}:AA{base64url:33}⟧",
    "https://api.telegram.org/bot⟦{digits:10}:AA{base64url:33}⟧/getMe",
    "https://hooks.slack.com/services/⟦T{upper:10}/B{upper:10}/{base62:24}⟧",
    "https://discord.com/api/webhooks/⟦{digits:18}/{base64url:68}⟧",
    "⟦GOCSPX-{base64url:28}⟧ ⟦ntn_{base62:46}⟧ ⟦secret_{base62:43}⟧ ⟦gsk_{base62:52}⟧",
    "⟦-----BEGIN RSA PRIVATE KEY-----⏎{base64:64}⏎{base64:8}⏎-----END RSA PRIVATE KEY-----⟧ ok",
    "⟦-----BEGIN PRIVATE KEY-----\\n{base64:64}\\n-----END PRIVATE KEY-----⟧\\n",
    "⟦-----BEGIN OPENSSH PRIVATE KEY-----⏎{base64:64}⟧⏎is this the right file",
    "postgres://me:⟦{lower:6}⟧@db/x redis://:⟦{base62:12}⟧@cache",
    "export RESTIC_PASSWORD=⟦{lower:7}-{lower:5}-{lower:7}⟧",
    "DB_PASS=⟦{lower:8}⟧",
    "POSTGRES_PASSWORD: ⟦{lower:9}⟧",
    "JWT_SECRET=⟦{lower:12}⟧",
    "aws_secret_access_key = ⟦{base64:40}⟧",
    '"api_key": "⟦{lower:3}{digits:3}{lower:3}⟧"',
    'os.environ["MAPS_KEY"] = "⟦{hex:32}⟧"',
    "password = '⟦{lower:9}⟧'",
    "'password' => '⟦{lower:6}{digits:2}⟧',",
    "<password>⟦{lower:6}{digits:2}⟧</password>",
    "- name: DB_PASSWORD⏎  value: ⟦{lower:6}{digits:2}⟧",
    "Server=db;Password=⟦{lower:6}{digits:2}⟧;Encrypt=true",
    "https://example.com/feed?token=⟦{hex:32}⟧&page=2",
    "token=⟦{base62:900}⟧ expired",
    "Authorization: Bearer ⟦{base62:40}⟧",
    "Authorization: Basic ⟦{base62:26}==⟧",
    "mysql -u root -p⟦{lower:8}⟧ shop",
    "curl -u admin:⟦{lower:8}⟧ https://example.com",
    "login --password ⟦{lower:6}{digits:2}⟧ --verbose",
    "CREATE USER app IDENTIFIED BY '⟦{lower:8}⟧';",
    "token=⟦{digits:4}-{lower:4}-{digits:4}⟧ password: ⟦100%S{lower:5}⟧",
    "the password for the router is ⟦B{lower:3}{digits:2}{lower:3}⟧.",
    "my password is: “⟦{lower:6}{digits:2}⟧”",
    "**Password:**⏎⟦{lower:6}{digits:2}⟧",
    "app password: ⟦{lower:4} xkcq {lower:4} {lower:4}⟧",
    "ID: taro PW: ⟦{lower:6}{digits:2}⟧",
    "パスワードは ⟦{lower:6}2!⟧ だよ",
    "パスワードは⟦{lower:10}⟧です",
    "wifiのパスは ⟦{lower:6}{digits:4}⟧ ね",
    "パスワード、⟦T{lower:2}0{lower:4}⟧にした",
    "パスワードを『⟦{lower:6}{digits:2}⟧』に変えた",
    "Wi-Fiのパスワード　⟦{lower:6}{digits:2}⟧⏎暗証番号 ⟦{digits:4}⟧",
    "パスワードは⟦ｓａｋｕｒａ２０２６⟧",
    "パスワード⟦{lower:5}{digits:4}⟧で入れるよ",
    "アプリパスワード: ⟦{lower:4} {lower:4} {lower:4} {lower:4}⟧",
    "try password ⟦{lower:6}{digits:3}⟧ and tell me",
    "define('DB_PASSWORD', '⟦{lower:6}{digits:3}⟧');",
    "wpa_passphrase=⟦{lower:12}⟧⏎channel=6",
    "WIFI:S:Home;T:WPA;P:⟦{lower:8}⟧;;",
    'smtp.login("me@example.com", "⟦{lower:16}⟧")',
    "暗証番号は⟦１２３４⟧",
    "PINコードは⟦{digits:4}⟧。the door's PIN is ⟦{digits:4}⟧",
    "暗証番号⟦{digits:4}⟧。my PIN ⟦{digits:4}⟧, thanks",
    "カード番号 ⟦4111" + " 1111" * 3 + "⟧ 12/29 CVV ⟦{digits:3}⟧",
    "sign in to the switch with ⟦Maple{digits:4}!⟧ and list the ports",
    "⟦Kaede_{digits:4}⟧ が複合機のパスワード",
    "ルーターは admin / ⟦Udon#{digits:3}⟧ でログインできる",
    "天気のトークンを再発行した。⟦{hex:48}⟧ に替えて",
    "I made a new key for you:⏎⟦{hex:32}⟧",
    "アプリパスワードを発行した（⟦{lower:4} {lower:4} {lower:4} {lower:4}⟧）",
    "BACKUP_KEY=⟦cedar{digits:4}⟧",
    "<AuthToken>⟦{hex:32}⟧</AuthToken>",
    "ipmitool -U operator -H bmc -P ⟦cedar{digits:4}⟧ power status",
    "smbclient //nas/share -U mei%⟦cedar{digits:4}⟧",
    "7z x -p⟦Cedar{digits:4}⟧ scans.7z",
    "use ⟦Z7{base62:46}⟧ from now on",
]
ORDINARY_TEXTS = [
    "token = tokens[0]",
    "secret = hashlib.sha256(data).hexdigest()",
    "password = form.cleaned_data['password1']",
    "login(password=new_password1, token=self.oauth2_token)",
    "password: Optional[str] = None",
    'api_key = os.environ["S3_API_KEY"]',
    "DB_PASSWORD=${DB_PASSWORD} TOKEN=$(cat token2) API_KEY=<your-key> SECRET=your-secret-here",
    "PASSWORD=/run/secrets/db1",
    '"password": "Enter your password"',
    "postgres://user:${PASSWORD}@db/x",
    "入力トークン: 12,345,678",
    "--- PASS: TestParse2 (0.00s)",
    "password = AlgV4.compute_value(key)",
    'names = ["DB_PASSWORD", "S3_BUCKET"]',
    "fastcgi_pass php8:9000; the pass is 2,400m high; pass `verbosity=1`",
    "パスワードもWindows11に移行できた",
    "token: $0.25/1M",
    "APIキーは.env.prod2に置いてある",
    "パスは src/app2/main.py です",
    "secret: k8s-secret-name を参照",
    "GPIOのpin 1234は使わない",
    "kubectl create secret tls-v2\nthe token ERC20\nForgot password https://example.com/1",
    "Pin 1080p\npin: 2024-roadmap.md",
    "spin: 1200rpm. The pin is GPIO17. パスワード 2FA対応の話。password reset2 failed",
    "パスワードは1Passwordにある。パスワードは8-16文字",
    "トークンは4096が上限。トークンは2027/01/31に失効",
    "トークンをAuth0で発行する。パスワードがWindows11で通らない",
    "the password is base64-encoded; the password is forgotten; task-management-for-the-whole-team",
    "the password is same with that room",
    "https://example.com:8080?email=a@b.c https://example.com:8080/a@b",
    "order 4111 1111 1111 1112, message 1234567890123456789, ratio 0.4111111111111111",
    'text.startswith("-----BEGIN PRIVATE KEY-----") and more',
    "log in as mei1990 on Windows11; Office365にログインできない",
    "the token broke in commit " + "3fa9c1d7" * 5,
    "folder id: " + "aB3xK9mQ" * 5,
    "https://example.com/d/" + "aB3xK9mQ" * 5 + "/edit needs a login",
    "\n".join(["aB3xK9mQ" * 8] * 3),
    "mkdir -p backup2031 && docker run -u node:node -p 8080:80 app",
    "SORT_KEY=created_at",
]


@pytest.mark.parametrize("template", CREDENTIAL_TEMPLATES)
def test_mask_credentials_replaces_only_the_credential(template):
    for seed in range(20):
        text, expected = expand_template(template, random.Random(seed))
        assert mask_credentials(text) == expected


@pytest.mark.parametrize("text", ORDINARY_TEXTS)
def test_mask_credentials_keeps_ordinary_text(text):
    assert mask_credentials(text) == text


@pytest.mark.parametrize(
    ("output", "expected"),
    [("a [masked] z", True), ("[masked] z", True), ("a [masked]5 z", False), ("a 12345 z", False)],
)
def test_is_secret_removed_requires_every_character_to_be_masked(output, expected):
    assert is_secret_removed("a [masked] z", "a 12345 z", output) is expected


@given(st.lists(st.sampled_from(CREDENTIAL_TEMPLATES + ORDINARY_TEXTS), max_size=4), st.sampled_from("\n 。"))
def test_mask_credentials_is_idempotent(templates, separator):
    masked_text = mask_credentials(expand_template(separator.join(templates), random.Random(0))[0])
    assert mask_credentials(masked_text) == masked_text


@pytest.mark.parametrize("name", build_long_inputs(1))
def test_mask_credentials_takes_linear_time(name):
    """Eight times the input would take 64 times as long if the time were quadratic."""
    short_ms, long_ms = (measure_milliseconds(build_long_inputs(length)[name]) for length in (7500, 60_000))
    assert long_ms < 24 * short_ms + 50


@pytest.mark.parametrize(
    "text", ["My boarding pass is JL0412 seat 32A", "The JR pass is 50000yen now", "My ski pass: Niseko2027"]
)
def test_ticket_is_not_masked(text):
    assert mask_credentials(text) == text


@pytest.mark.parametrize(
    "text",
    [
        "I can't log in with my Pixel8Pro",
        "postgres16 に上げたら認証が通らない",
        "sign in, then enter SPRING2027 at checkout",
        "login throws NullPointerException404",
    ],
)
def test_mask_credentials_keeps_name_near_login_mention(text):
    assert mask_credentials(text) == text
