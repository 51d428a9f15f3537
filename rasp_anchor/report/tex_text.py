"""Any text as ASCII that pdflatex sets with no package, and about how wide it then is."""

import re
import unicodedata
from functools import cache


def _commands(pairs: str, form: str) -> dict[str, str]:
    """From words such as `≤leq`: a character, and the name of its command."""
    return {word[0]: form % word[1:] for word in pairs.split()}


_TEXT = (
    "\\textbackslash ^textasciicircum ~textasciitilde <textless >textgreater |textbar …dots "
    "\N{EN DASH}textendash —textemdash “textquotedblleft ”textquotedblright ¡textexclamdown "
    "\N{LEFT SINGLE QUOTATION MARK}textquoteleft \N{RIGHT SINGLE QUOTATION MARK}textquoteright "
    "¿textquestiondown ␣textvisiblespace ßss æae ÆAE œoe ŒOE øo ØO łl ŁL \N{LATIN SMALL LETTER DOTLESS I}i"
)
_MATH = (
    "≤leq ≥geq ≠neq ≈approx ≡equiv ±pm ÷div ·cdot ∘circ •bullet ⊕oplus ⊗otimes ∞infty ∂partial ∇nabla "
    "→rightarrow ←leftarrow ↔leftrightarrow ↑uparrow ↓downarrow ⇒Rightarrow ⇐Leftarrow ⇔Leftrightarrow "
    "↦mapsto ↵hookleftarrow ∈in ∉notin ⊂subset ⊆subseteq ∩cap ∅emptyset ∀forall ∃exists ¬neg ∧wedge ⊥bot "
    "⟨langle ⟩rangle √surd ∑Sigma ∏Pi µmu \N{MULTIPLICATION SIGN}times \N{UNION}cup \N{LOGICAL OR}vee"
)
# Greek letters that look like Latin ones have no command.
_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi "
    "chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Upsilon Phi Psi Omega"
)


def _greek_letter(command: str) -> str:
    case = "CAPITAL" if command[0].isupper() else "SMALL"
    return unicodedata.lookup(f"GREEK {case} LETTER {command.upper().replace('LAMBDA', 'LAMDA')}")


_SPELLINGS = (
    {character: "\\" + character for character in "#$%&_{}"}
    | _commands(_TEXT, r"\%s{}")
    | _commands(_MATH, r"$\%s$")
    | {_greek_letter(command): rf"$\{command}$" for command in _GREEK.split()}
    | {
        "\N{MINUS SIGN}": "$-$",
        "°": r"$^\circ$",
        "▁": r"\rule{.7em}{.25ex}",  # with which SentencePiece starts a word
        '"': r"\texttt{\char34}",  # the text font has only curly quotes
        "`": r"\`{}",
        # At the start of a row, these would be read as an option of the line break before them.
        "[": "{[}",
        "*": "{*}",
    }
)
# By the combining character that Unicode splits off a letter.
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
# In ems: the widest of each group in Computer Modern. Times and its like are narrower.
_GROUPS = {
    0.285: "il.,:;'!|[]",
    0.34: " fj-",
    0.4: "()⟨⟩Irst_",
    0.45: "cez",
    0.505: "0123456789ag/*{}$?“”",
    0.56: "dhknoquvxyJS",
    0.59: "bp",  # with the kern before a round letter
    0.79: "ABCDEFGHKLNOPQRTUVXYZw+=&@<>\N{MINUS SIGN}",
    0.84: "m#%",
    1.35: "…",
}
_WIDTHS = {character: ems for ems, group in _GROUPS.items() for character in group}
_OTHERS = 1.2


def escaped(text: str) -> str:
    """A character that TeX's own fonts lack is given by its number, as in ⟨U+4E2D⟩."""
    spelt = "".join(_glyph(character)[0] for character in unicodedata.normalize("NFC", text))
    unjoined = re.sub(r"([-',])(?=\1)", r"\1{}", spelt)  # or -- would become a dash
    return re.sub("(?<![^ ]) ", "~", unjoined)  # TeX drops a space that leads, or that follows another


def width(text: str) -> float:
    """In ems, and never too little."""
    return sum(_glyph(character)[1] for character in unicodedata.normalize("NFC", text))


@cache
def _glyph(character: str) -> tuple[str, float]:
    """Its spelling and its width."""
    if character in _SPELLINGS or " " <= character <= "~":
        return _SPELLINGS.get(character, character), _WIDTHS.get(character, _OTHERS)

    parts = unicodedata.normalize("NFD", character)
    letter, marks = parts[0], parts[1:]
    if letter.isascii() and letter.isalpha() and marks in _ACCENTS:
        undotted = rf"\{letter}" if letter in "ij" else letter
        return rf"\{_ACCENTS[marks]}{{{undotted}}}", max(0.5, _WIDTHS.get(letter, _OTHERS))

    by_number = f"⟨U+{ord(character):04X}⟩"
    return escaped(by_number), width(by_number)
