"""Unicode and Windows-1252 are taken unasked. A few names cannot prove any other code page."""

import codecs
import re

import chardet

from app.connectors.csv.stored import refusal

_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_CODE_PAGES = (*(f"cp{n}" for n in (850, 932, 949, *range(1250, 1258))), "gb18030", "big5", "mac-roman")
# A reading counts if the library gives it such a share of its favourite's confidence.
_PLAUSIBLE = 0.6
# UTF-8's letters, punctuation and emoji, as in an export to which another program has added rows.
_UTF8 = re.compile(rb"[\xc2-\xc5\xce-\xd1][\x80-\xbf]|\xe2[\x80-\x84]|\xf0\x9f")


def encoding_of(sample: bytes, encoding_before: str) -> tuple[str, list[str]]:
    """With notes by which a person can check it. A file in doubt is refused."""
    guesses = chardet.detect_all(
        sample, ignore_threshold=True, compat_names=False, include_encodings=_UNICODE + _CODE_PAGES
    )
    # None means binary, and reading it then names the line of the first byte that is no text.
    names = [
        guess["encoding"] or "utf-8"
        for guess in guesses
        if guess["confidence"] >= _PLAUSIBLE * guesses[0]["confidence"]
    ]
    if names[0] in _UNICODE:
        return names[0], []
    western = sample.decode("cp1252", "replace")
    agrees = {name: sample.decode(name, "replace") == western for name in names}
    if _UTF8.search(sample):
        doubt = "it seems to mix UTF-8 with another encoding"
    elif not re.fullmatch("utf.*|ascii|cp1252|iso8859-1", codecs.lookup(encoding_before).name):
        doubt = f"the one before it was {encoding_before}"
    # The Turkish page has other letters in only six places, so the library cannot choose between the two.
    elif not any(agrees.values()) or not agrees.get("cp1254", True):
        doubt = "its letters do not show that it is Windows-1252"
    else:
        special = [character for character in dict.fromkeys(western) if not character.isascii()]
        return "cp1252", [
            "The file is not Unicode. Read as Windows-1252, it has the characters "
            f"{' '.join(special[:20])}. If any is wrong, upload it again with ?encoding=."
        ]
    raise refusal(
        f"The file is not Unicode, and {doubt}, so names could be garbled. Save it as UTF-8 CSV, or name its "
        "?encoding=, such as cp1252 (Western European), cp1250 (Central European), cp1254 (Turkish) or "
        "mac-roman.",
        "encoding",
    )
