"""Numbers as people write them, to their canonical spelling. They are never floats, so they keep their digits."""

import re
import unicodedata
from decimal import Decimal

from mailferry.extract.fields.spelling import Spelling, all_match
from mailferry.extract.formats.grid import NATIVE

_SIGNS = str.maketrans("\u2212\u2013\u2019", "--'")
_CURRENCY = r"(?:[$€£¥] ?)?"
_SIGNED = re.compile(
    rf"{_CURRENCY}([-+(]?) ?{_CURRENCY}([\d.,][\d.,' ]*?)([eE][-+]?\d{{1,3}})?(?: ?[$€£¥])?([-)]?)", re.ASCII
)


def _digits(mark: str, group: str) -> re.Pattern[str]:
    """Groups are threes, or India's twos before a last three."""
    threes = rf"[1-9]\d{{0,2}}(?P<group>[{group}' ])\d{{3}}(?:(?P=group)\d{{3}})*"
    whole = rf"\d*|{threes}|[1-9]\d?(?:[{group}]\d\d)+[{group}]\d{{3}}"
    return re.compile(rf"(?P<whole>{whole})(?:[{mark}](?P<fraction>\d*))?")


_DIGITS = {".": _digits(".", ","), ",": _digits(",", ".")}
_INTEGERS = all_match(r"\0?(?:0|-?[1-9][0-9]{0,17}+)")
_PADDED_INTEGERS = all_match(r"[0-9]{1,18}+")
_NATIVE_DECIMALS = all_match(r"\0-?[0-9]{1,99}+(?:\.[0-9]{1,99}+)?")
_OTHER_MARK = {".": ",", ",": "."}
_DECIMALS = {
    mark: all_match(
        rf"-?(?:[1-9][0-9]{{0,2}}+(?:(?>[{group}][0-9]{{3}}){{1,30}}+|[0-9]{{0,97}}+)|0)(?:[{mark}][0-9]{{1,99}}+)?"
    )
    for mark, group in _OTHER_MARK.items()
}
_DECISIVE_MARK = re.compile(r"[.,](?![0-9]{3}(?![0-9]))")
_TWO_WAYS = re.compile(r"\t-?[1-9][0-9]{0,2}[.,][0-9]{3}(?=\t)")


class Numbers(Spelling):
    """The conventions are the decimal marks."""

    advice = 'Set decimal_mark = "." or ","'

    def __init__(self, whole: bool, mark: str | None) -> None:
        super().__init__()
        self._whole = whole
        self._mark = mark
        self.expected = "a whole number" if whole else "a number"
        if mark:
            self.expected += f' with decimal_mark = "{mark}"'

    def at_once(self, column: list[str]) -> list[str] | None:
        joined = "\t".join(column) + "\t"
        if _INTEGERS(joined) or (not self._whole and _NATIVE_DECIMALS(joined)):
            return column
        if _PADDED_INTEGERS(joined):
            return [cell.lstrip("0") or cell[:1] for cell in column]
        mark = self._mark or (decisive[0] if (decisive := _DECISIVE_MARK.search(joined)) else None)
        if self._whole or not mark or not _DECIMALS[mark](joined):
            return None
        if not self._mark:
            self.shown.add(mark)
            self.relied = self.relied or bool(_TWO_WAYS.search("\t" + joined))
        if "," not in joined and mark == ".":
            return column
        return joined[:-1].replace(_OTHER_MARK[mark], "").replace(",", ".").split("\t")

    def readings(self, cell: str) -> dict[str, str]:
        native = cell.startswith(NATIVE)
        text = cell.lstrip(NATIVE)
        if not text.isascii():
            # Superscripts and fractions would turn into digits too.
            if any(unicodedata.category(character) == "No" for character in text):
                return {}
            text = unicodedata.normalize("NFKC", text).translate(_SIGNS)
        signed = _SIGNED.fullmatch(text) if len(text) < 200 else None
        if not signed or signed[1] + signed[4] not in ("", "+", "-", "()") or signed[1] == ")":
            return {}
        sign = "-" if signed[1] + signed[4] in ("-", "()") else ""
        found = {}
        for mark in "." if native else self._mark or ".,":
            if (digits := _DIGITS[mark].fullmatch(signed[2])) and (digits["whole"] or digits["fraction"]):
                whole = re.sub(r"\D", "", digits["whole"]) or "0"
                found[mark] = format(Decimal(f"{sign}{whole}.{digits['fraction'] or ''}{signed[3] or ''}"), "f")
        return {"": found["."]} if native and found else found

    def finish(self, reading: str) -> str | None:
        if not self._whole:
            return reading
        whole, _, fraction = reading.partition(".")
        return str(int(whole)) if not fraction.strip("0") and abs(int(whole)) < 2**63 else None
