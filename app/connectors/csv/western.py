"""Any bytes can be read as Windows-1252, so a file is taken as that only when nothing speaks against it."""

import codecs
import re
from itertools import islice

import chardet

from app.connectors.csv.spool import Spool
from app.connectors.csv.stored import refusal

_SAMPLE_LINES = 200
_LINE_LENGTH = 2000
_CODE_PAGES = (*(f"cp{n}" for n in (850, 932, 949, *range(1250, 1258))), "gb18030", "big5", "mac-roman")
_ACCENTED_WORD = re.compile(rb"[A-Za-z]{0,20}[\x80-\xff][A-Za-z\x80-\xff]*")
# The library must give this reading at least such a share of its favourite's confidence.
_PLAUSIBLE = 0.4


def _is_plausible(words: bytes, as_read: str) -> bool:
    guesses = chardet.detect_all(words, ignore_threshold=True, include_encodings=_CODE_PAGES)
    return any(
        words.decode(guess["encoding"] or "cp1252", "replace") == as_read
        for guess in guesses
        if guess["confidence"] >= _PLAUSIBLE * guesses[0]["confidence"]
    )


def checked(spool: Spool, encoding_before: str) -> str:
    """Refuses a doubtful file. Returns a note with which a person can check any other."""
    text = spool.text("latin-1")
    lines = (line for line in iter(lambda: text.readline(_LINE_LENGTH), "") if not line.isascii())
    sample = "".join(islice(lines, _SAMPLE_LINES)).encode("latin-1")
    words = b" ".join(_ACCENTED_WORD.findall(sample))
    as_read = words.decode("cp1252", "replace")
    if not re.fullmatch("utf.*|ascii|cp1252|iso8859-1", codecs.lookup(encoding_before).name):
        doubt = f"the one before it was {encoding_before}"
    elif not _is_plausible(words, as_read):
        doubt = "it does not read well as Windows-1252"
    else:
        special = [character for character in dict.fromkeys(as_read) if not character.isascii()]
        return (
            "The file is not Unicode. Read as Windows-1252, it has the characters "
            f"{' '.join(special[:20])}. If any is wrong, upload it again with ?encoding=."
        )
    raise refusal(
        f"The file is not Unicode, and {doubt}, so names could be garbled. Save it as UTF-8 CSV, or name "
        "its ?encoding=, such as cp1252 (Western European), cp1250 (Central European) or mac-roman.",
        "encoding",
    )
