"""Measure the error rates and the speed of credential masking: python -m benchmarks.masking [--cases FILE]

FILE has one case per line, with ⏎ for a line break. A credential is a template between ⟦ and ⟧, in which a field
such as {hex:32} becomes random characters. A line without one is ordinary text, and must not change.
"""

import argparse
import json
import random
import re
import string
import sysconfig
import time
from pathlib import Path

from memory.utils.masking import mask_credentials

ALPHABETS = {
    "digits": string.digits,
    "hex": string.digits + "abcdef",
    "lower": string.ascii_lowercase,
    "upper": string.ascii_uppercase + string.digits,
    "base62": string.ascii_letters + string.digits,
    "base64": string.ascii_letters + string.digits + "+/",
    "base64url": string.ascii_letters + string.digits + "-_",
    "symbols": string.ascii_letters + string.digits + "!@#$%^&*",
}
FIELD_PATTERN = re.compile(rf"\{{({'|'.join(ALPHABETS)}):(\d+)\}}")
CREDENTIAL_PATTERN = re.compile("⟦(.*?)⟧", re.DOTALL)
SAMPLED_FILE_COUNT = 1000
LABEL_PATTERN = re.compile("passw|secret|token|api_?key", re.IGNORECASE)


def expand_template(template: str, generator: random.Random) -> tuple[str, str]:
    """Return the text of `template` with random characters in its fields, and that text as it should be masked."""
    text = FIELD_PATTERN.sub(
        lambda field: "".join(generator.choices(ALPHABETS[field[1]], k=int(field[2]))), template
    ).replace("⏎", "\n")
    return CREDENTIAL_PATTERN.sub(r"\1", text), CREDENTIAL_PATTERN.sub("[masked]", text)


def build_long_inputs(length: int) -> dict[str, str]:
    """Return texts of `length` characters, of the kinds on which a regular expression can backtrack."""
    generator = random.Random(0)
    units = {
        "minified JSON": '{"id":12,"token":null,"key":"name","url":"https://example.com:80/a"},',
        "minified JavaScript": "e.token=t.token,n.key=r[0],o.password=i(a);",
        "query string": "token=token&key=key&",
        "Japanese": "明日の会議でパスワードの運用とトークンの上限を決める。",
        "base64": "".join(generator.choices(ALPHABETS["base64"], k=length)),
        "hexadecimal": "".join(generator.choices(ALPHABETS["hex"], k=length)),
        "numbers": "1234 ",
        "passwords": "login Maple2041 -u a ",
        "one word": "a",
        "hyphenated": "sk-a-",
        "spaces": "password" + " " * 5000,
        "key headers": "-----BEGIN PRIVATE " + "KEY----- text ",
    }
    return {name: (unit * (length // len(unit) + 1))[:length] for name, unit in units.items()}


def is_secret_removed(expected: str, text: str, output: str) -> bool:
    """Return whether no character that `expected` masks in `text` remains in `output`."""
    return find_masked_indexes(text, expected) <= find_masked_indexes(text, output)


def find_masked_indexes(text: str, masked_text: str) -> set[int]:
    pattern = "(.+?)".join(map(re.escape, masked_text.split("[masked]")))
    match = re.fullmatch(pattern, text, re.DOTALL)
    if match is None:
        raise ValueError(f"masked_text is not a masked form of text: {masked_text!r}")
    return {index for group in range(1, match.re.groups + 1) for index in range(*match.span(group))}


def measure_cases(path: Path, seed: int) -> dict[str, object]:
    """Count a line as masked if no part of its secrets remains, and also as overmasked if other text is masked."""
    generator = random.Random(seed)
    templates = [line for line in path.read_text().splitlines() if line]
    missed, changed, overmasked = [], [], []
    for template in templates:
        text, expected = expand_template(template, generator)
        output = mask_credentials(text)
        if output == expected:
            continue
        if text == expected:
            changed.append(template)
        else:
            (overmasked if is_secret_removed(expected, text, output) else missed).append(template)
    credential_count = sum("⟦" in template for template in templates)
    return {
        "credentials": credential_count,
        "masked": credential_count - len(missed),
        "overmasked": len(overmasked),
        "ordinary_lines": len(templates) - credential_count,
        "changed": len(changed),
        "errors": missed + changed,
    }


def measure_installed_code(seed: int) -> dict[str, object]:
    """Count the changed lines in a sample of the installed packages, and among those that contain a label."""
    paths = sorted(Path(sysconfig.get_path("purelib")).rglob("*.py"))
    sample = random.Random(seed).sample(paths, min(len(paths), SAMPLED_FILE_COUNT))
    lines = {line.strip() for path in sample for line in path.read_text(errors="replace").splitlines()}
    labeled_lines = set(filter(LABEL_PATTERN.search, lines))
    changed_lines = {line for line in lines if mask_credentials(line) != line}
    return {
        "lines": len(lines),
        "changed": len(changed_lines),
        "lines_with_label": len(labeled_lines),
        "changed_with_label": len(changed_lines & labeled_lines),
        "errors": sorted(line[:160] for line in changed_lines),
    }


def measure_milliseconds(text: str) -> float:
    start_time = time.process_time()
    mask_credentials(text)
    return round((time.process_time() - start_time) * 1000, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=Path, metavar="FILE")
    parser.add_argument(
        "--seed", type=int, default=0, help="selects the random fields and the sample of installed code"
    )
    options = parser.parse_args()
    results = {"cases": measure_cases(options.cases, options.seed)} if options.cases else {}
    results["installed code"] = measure_installed_code(options.seed)
    for length in (60_000, 240_000):
        inputs = build_long_inputs(length)
        results[f"ms for {length} characters"] = {
            name: measure_milliseconds(text) for name, text in inputs.items()
        }
    print(json.dumps(results, ensure_ascii=False, indent=1))


if __name__ == "__main__":
    main()
