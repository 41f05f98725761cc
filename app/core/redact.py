"""Takes what looks like a secret or a contact out of text that one person asked to see.

It cannot find a name, so it never makes text fit for a log, an alert or a run's error.
"""

import re

_UNPRINTABLE = re.compile(r"[\x00-\x08\x0e-\x1b\x7f\ud800-\udfff]")
_URL_CREDENTIALS = re.compile(r"(?<=://)[^\s/]+@")
_EMAIL = re.compile(r"(?<![\w.%+'=!#$&*?^~-])[\w.%+'=!#$&*?^~-]+(?:@|%40|\\u0040)[\w.@-]*\w")
_NAMED_SECRET = re.compile(
    r"""
    ( (?:token|secret|password|api[_-]?key|authorization|signature) (?: = | ["']\s?:\s? | :\s?(?=\S*\d) )
    | \b(?:bearer|basic)\s (?=\S*[\d=]|\S{16})
    )
    (?: "[^"]*" | '[^']*' | (?:bearer\s|basic\s)? [^\s"'&,;]+ )
    """,
    re.IGNORECASE | re.VERBOSE,
)
_TOKEN = re.compile(
    r"""
    \b(?:shp[a-z]{2,3}_|xkeysib-|xsmtpsib-|whsec_|xox[a-z]-|eyJ)[\w+/=.-]*[\w=]
    | (?<![\w-]) (?![0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b) (?=[\w-]*\d) [\w-]{32,}  # not a UUID
    """,
    re.VERBOSE,
)
_PHONE = re.compile(
    r"""
    (?:\+|%2B) \(? \d (?:[ ().-]{0,2}\d){6,}
    | (?<![\w/.-]) (?!\d{4}-\d\d-\d\d|\d{1,3}(?:\.\d{1,3}){3}(?!\.?\d))  # not a path, date or IP address
      \(? \d (?:[ ().-]{0,2}\d){7,} (?![\w-])
    """,
    re.VERBOSE,
)


def scrub(text: str, limit: int = 500) -> str:
    """One line of at most `limit` characters, without emails, phone numbers, tokens or credentials.

    Names and street addresses have no shape to find, so they stay.
    """
    read = 4 * limit
    words = _UNPRINTABLE.sub("", text[:read]).split()
    if len(text) > read:
        words[-1:] = ["…"]  # half an email would no longer look like one
    line = " ".join(words)
    line = _URL_CREDENTIALS.sub("[secret]@", line)
    line = _NAMED_SECRET.sub(r"\1[secret]", line)
    line = _EMAIL.sub("[email]", line)
    line = _TOKEN.sub("[secret]", line)
    line = _PHONE.sub("[number]", line)
    return line if len(line) <= limit else line[: limit - 1] + "…"
