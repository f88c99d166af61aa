"""Rewrites mathematics as programs print it into LaTeX. Nothing is evaluated."""

import ast
import re
from decimal import Decimal

CONSTANTS = {"pi": r"\pi", "tau": r"2\pi", "E": "e", "I": "i", "inf": r"\infty", "oo": r"\infty"}
TRIGONOMETRY = ("sin", "cos", "tan", "cot", "sec", "csc", "sinh", "cosh", "tanh")
# By name and number of arguments.
FUNCTIONS = {
    **{(name, 1): rf"\{name}(#0)" for name in TRIGONOMETRY},
    **{
        (prefix + name, 1): rf"\{'arc' if len(name) == 3 else 'ar'}{name}(#0)"
        for prefix in ("a", "arc")
        for name in TRIGONOMETRY
    },
    **{(name, 1): "|#0|" for name in ("abs", "fabs", "Abs")},
    **{(name, 1): r"\lceil #0 \rceil" for name in ("ceil", "ceiling")},
    **{(name, 1): "(#0)" for name in ("float64", "int64", "Integer", "Float")},
    **{(name, 2): r"\binom{#0}{#1}" for name in ("comb", "binomial")},
    **{(name, 2): r"\frac{#0}{#1}" for name in ("Fraction", "Rational")},
    **{(name, 2): rf"\{name}(#0, #1)" for name in ("gcd", "lcm")},
    ("sqrt", 1): r"\sqrt{#0}",
    ("isqrt", 1): r"\lfloor \sqrt{#0} \rfloor",
    ("cbrt", 1): r"\sqrt[3]{#0}",
    ("hypot", 2): r"\sqrt{(#0)^{2} + (#1)^{2}}",
    ("pow", 2): "(#0)^{#1}",
    ("exp", 1): "e^{#0}",
    ("exp2", 1): "2^{#0}",
    ("expm1", 1): "(e^{#0} - 1)",
    ("ln", 1): r"\ln(#0)",
    ("log", 1): r"\ln(#0)",
    ("log", 2): r"\log_{#1}(#0)",
    ("log2", 1): r"\log_{2}(#0)",
    ("log10", 1): r"\log_{10}(#0)",
    ("log1p", 1): r"\ln(1 + #0)",
    ("floor", 1): r"\lfloor #0 \rfloor",
    ("trunc", 1): r"\frac{#0}{|#0|} \cdot \lfloor |#0| \rfloor",
    ("factorial", 1): "(#0)!",
    ("gamma", 1): r"\Gamma(#0)",
    ("perm", 2): r"\frac{(#0)!}{(#0 - (#1))!}",
    ("radians", 1): r"\frac{(#0) \cdot \pi}{180}",
    ("degrees", 1): r"\frac{(#0) \cdot 180}{\pi}",
    ("atan2", 2): r"(2 \cdot \arctan(\frac{#0}{\sqrt{(#0)^{2} + (#1)^{2}} + #1}))",
}
OPERATORS: dict[type, str] = {
    ast.Add: "#0 + #1",
    ast.Sub: "#0 - (#1)",
    ast.Mult: r"(#0) \cdot (#1)",
    ast.Div: r"\frac{#0}{#1}",
    ast.FloorDiv: r"\lfloor \frac{#0}{#1} \rfloor",
    ast.Pow: "(#0)^{#1}",
    ast.USub: "-(#0)",
    ast.UAdd: "#0",
}
SERIES = {"prod": r" \cdot ", "fsum": " + ", "sum": " + "}
GREEK = ("alpha", "beta", "theta", "phi", "omega", "mu", "sigma", "rho")

MODULE = r"(?:(?:c?math|numpy|np|sympy|sp)\.)"
NAME = "|".join(sorted({*SERIES, *(name for name, _ in FUNCTIONS)}))
DIGITS = r"(?:\d+(?:\.\d+)?|\.\d+)"
E_NOTATION = re.compile(rf"(?<![\w.])(?:{DIGITS}|\d+\.)[eE][-+]?\d{{1,3}}(?![\d^_]|\.\d)")
# 2e-1 may also be twice Euler's number, less one.
EULER = re.compile(r"(?<![\w.])([2-9]|\d\d+)e([-+][1-9])")
GROUPED_DIGITS = re.compile(r"-?[1-9]\d{0,2}(?:\s\d{3})+(?:\.\d+)?")
# What shows that an expression is a program's, and no LaTeX.
SIGN = re.compile(rf"\*|//|\d(?:[jJ]|_\d{{3}})\b|\b{MODULE}|\b(?:{NAME})\(|\b(?:pi|tau|inf|oo)\b")
SYMBOLS = str.maketrans("\N{MINUS SIGN}\N{MULTIPLICATION SIGN}·÷", "-**/")
# Where a factor follows another without a sign, as in 2 sqrt(3).
FACTOR = rf"(?<=[\d)]) ?(?={MODULE}?(?:(?:{NAME})\(|pi\b))"
ATOM = rf"(?:{DIGITS}j?|{MODULE}?(?:pi|tau|inf|oo|{'|'.join(GREEK)}|[A-Za-z]))(?:\b|(?={FACTOR}))"
OPERAND = rf"(?:{MODULE}?(?:{NAME})\(|[-(]){{0,20}}{ATOM}\)*"
# Two stars with a space on one side only are Markdown's.
JOINT = r"(?:\*\*| \*\* | ?(?://|[-+*/^]) ?|, ?(?=[^()]{1,40}\)))"
ANSWER = r"(?i:\b(?:answer|result)\**(?: is\b|:| =))[\s:*]{0,9}"
AFTER_ANSWER = re.compile(rf"{ANSWER}(?:(?:exactly|about|approximately) )?(?:\w ?= ?)?\Z")
STATED_ANSWER = re.compile(rf"{ANSWER}[-(]*[\d$\\]")
# What may come before a whole expression, and what may not come after one.
PROSE = re.compile(r"(?:\A|[\n:=]|[.,;] |[A-Za-z]{2} \(?) *\Z")
SPELLED_OPERATOR = re.compile(r"(?i)\b(?:times|plus|minus|negative|over|by|twice|half)\s+\Z")
MORE = re.compile(
    r"[\w(!]| ?(?:[+±/^√\\]|[-*]? ?[\dπ√])| +(?:times|plus|minus|over|divided|squared|cubed)\b"
)
LATEX = r"\$\$.*?\$\$|\$[^$\n]*\\[^$\n]*\$|\\\(.*?\\\)|\\\[.*?\\\]"
EXPRESSION = re.compile(
    rf"{LATEX}|(?<![\w.\\])(?:\*\*|[`$])?(?P<code>{OPERAND}(?:(?:{JOINT}|{FACTOR}){OPERAND})*)(?:\*\*|[`$])?",
    re.DOTALL,
)


def fill(template: str, parts: list[ast.expr]) -> str:
    texts = [latex(part) for part in parts]
    return re.sub(r"#(\d)", lambda place: texts[int(place[1])], template)


def latex(node: ast.expr) -> str:
    """Raises a KeyError for anything but mathematics."""
    match node:
        case ast.Constant(value=complex() as number):
            return rf"{Decimal(repr(number.imag)).normalize():f} \cdot i"
        case ast.Constant(value=int() | float() as number) if not isinstance(number, bool):
            return f"{Decimal(repr(number)):f}"
        case ast.Name(id=name) | ast.Attribute(value=ast.Name(), attr=name):
            if name in GREEK:
                return f"\\{name}"
            return name if len(name) == 1 and name not in CONSTANTS else CONSTANTS[name]
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=parts, keywords=[]):
            if len(parts) == 1 and isinstance(parts[0], ast.List | ast.Tuple):
                return SERIES[name].join(f"({latex(part)})" for part in parts[0].elts)
            return fill(FUNCTIONS[name, len(parts)], parts)
        case ast.BinOp(left=left, op=operator, right=right):
            return fill(OPERATORS[type(operator)], [left, right])
        case ast.UnaryOp(op=operator, operand=operand):
            return fill(OPERATORS[type(operator)], [operand])
        case ast.Compare(left=left, ops=[ast.Eq()], comparators=[right]):
            return fill("#0 = #1", [left, right])
    raise KeyError(type(node))


def from_python(code: str) -> str | None:
    """None unless the text is an expression in Python that LaTeX would read differently."""
    code = re.sub(FACTOR, "*", code)
    if not SIGN.search(code):
        return None
    source = re.sub("=+", "==", code.strip().translate(SYMBOLS).replace("^", "**"))
    try:
        tree = ast.parse(source, mode="eval").body
        if not isinstance(tree, ast.Tuple | ast.List | ast.Set):
            return latex(tree)
        parts = ", ".join(map(latex, tree.elts))
    except (SyntaxError, KeyError, ValueError, RecursionError, MemoryError):
        return None
    if isinstance(tree, ast.Set):
        return rf"\{{{parts}\}}"
    is_bracketed = (tree.col_offset, tree.end_col_offset) != (
        tree.elts[0].col_offset,
        tree.elts[-1].end_col_offset,
    )
    return f"{source[0]}{parts}{source[-1]}" if is_bracketed else parts


def in_prose(text: str) -> str:
    """Sets a program's expression between dollar signs, if it is the answer and is whole.

    The library prefers what stands between them to all else, so a part or an aside must stay out.
    """
    # It has the same length, so places in one hold for the other.
    plain = text.translate(SYMBOLS)
    stated = STATED_ANSWER.search(plain)
    end = len(plain.rstrip(" \n.!*`$"))

    def is_answer(found: re.Match[str]) -> bool:
        before = plain[max(0, found.start() - 60) : found.start()]
        if AFTER_ANSWER.search(before):
            return not MORE.match(plain, found.end())
        is_whole = PROSE.search(before) and not SPELLED_OPERATOR.search(before)
        return bool(is_whole) and found.end() >= end and not stated

    def rewrite(found: re.Match[str]) -> str:
        code, written = found["code"] or "", text[found.start() : found.end()]
        if not code or not is_answer(found):
            return written
        # The expression may be the end of a remark in brackets.
        surplus = max(0, code.count(")") - code.count("("))
        formula = from_python(code[: len(code) - surplus])
        is_word = code.isalpha() and not text[: found.start()].endswith(("is ", ": ", "= "))
        # The library reads plain arithmetic by itself.
        if formula is None or is_word or not re.search(r"[A-Za-z]|\*\*|//", code):
            return written
        return f" ${formula}$ {')' * surplus}"

    pieces, start = [], 0
    for found in EXPRESSION.finditer(plain):
        pieces += [text[start : found.start()], rewrite(found)]
        start = found.end()
    return "".join(pieces) + text[start:]


def without_exponents(text: str) -> str:
    """Writes 2.5e3 as 2500.0. A number with a point stays a decimal, which may be rounded."""

    def rewrite(found: re.Match[str]) -> str:
        digits = f"{Decimal(found[0]):f}"
        return f"{digits}.0" if "." in found[0] and "." not in digits else digits

    return E_NOTATION.sub(rewrite, text)


def forms(text: str, is_prose: bool, common_log: bool) -> list[str]:
    """The text as the library can read it, twice if it is ambiguous.

    The library gives LaTeX's log the base 10, though authors often mean e, as Python does. So with
    `common_log`, for an expected value that has one, a program's log stands for either.
    """
    plain = without_exponents("".join(text.split()) if GROUPED_DIGITS.fullmatch(text) else text)
    found = [in_prose(plain) if is_prose else from_python(plain) or plain]
    if common_log and "log(" in text:
        found.append(found[0].replace(r"\ln(", r"\log("))
    if EULER.search(text):
        found.append(text if is_prose else from_python(EULER.sub(r"\1*e\2", text)) or text)
    return found
