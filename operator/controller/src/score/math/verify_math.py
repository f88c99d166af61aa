"""Prints 1 if answer.txt equals a text in accepted.json as mathematics, and otherwise 0."""

import json
import logging
import os
import re
import resource
import signal
import sys
import time
import traceback
from pathlib import Path

try:
    from math_verify import LatexExtractionConfig, parse, verify
except ImportError as error:
    sys.exit(f"method Math needs math-verify in the scorer's image (score.profileRef): {error}")

import notation
import tolerance

CPU_SECONDS = 60
# gVisor charges a process for time in which a busy node does not run it. Loading the libraries is
# a known amount of work, so a limit in multiples of that grows as the node slows.
LOADS = 20
MEMORY_BYTES = 768 << 20
BOX = "\\boxed"
SPACING = re.compile(r"\\(?:q?quad|text\w*|[ ,;()\[\]])|[\s${}*]")
LIST_JOINT = re.compile(r"(?:[,;]|,?(?:and|or))(?:[A-Za-z](?:_\w)?=)?")
FINAL_ANSWER = re.compile(r"(?i)final answer is:? (?:\$([^$\n]+)\$|(-?\d+(?:\.\d+)?))(?:\.?$|\.\s)")

tolerance.install()
# The library warns that its own limit is off. That one goes by the clock, and counts as wrong.
logging.getLogger("math_verify").setLevel(logging.ERROR)


def boxes(text: str) -> list[tuple[str, str]]:
    """What each whole box holds, and the text between it and the next."""
    found = []
    for after in text.split(BOX)[1:]:
        body = after.lstrip()
        depth = 0
        for index, character in enumerate(body if body.startswith("{") else ""):
            if index == 0 or body[index - 1] != "\\":
                depth += (character == "{") - (character == "}")
            if depth == 0:
                found.append((body[1:index], body[index + 1 :]))
                break
    return found


def boxed_answer(text: str) -> str | None:
    """The last box, with those that are listed before it. The library would add corrected ones."""
    found = boxes(text)
    if not found:
        return None
    last, rest = found.pop()
    if later := FINAL_ANSWER.search(rest):
        return later[1] or later[2]
    parts = [last]
    while found and LIST_JOINT.fullmatch(SPACING.sub("", found[-1][1])):
        parts.insert(0, found.pop()[0])
    return last if set(parts) == {last} else rf"\{{{', '.join(parts)}\}}"


def whole_formula(text: str) -> str | None:
    """The text, if it is a formula and no prose."""
    formula = text.rstrip(".").strip("*`")
    if notation.from_python(formula) is not None:
        return formula
    words = [word for word in text.split() if re.fullmatch(r"\**[^\W\d_]{2,}[.,:;*]*", word)]
    is_marked = any(mark in text for mark in ("$", "\\(", "\\[", "\n"))
    return None if is_marked or (words and words != [text]) else formula


def read(text: str, common_log: bool = False) -> list[object]:
    """A box, or a text that is only a formula, is read whole. In prose the library seeks one."""
    formula = boxed_answer(text)
    if formula is None:
        formula = whole_formula(text)
    readings: list[object] = []
    for form in notation.forms(text if formula is None else formula, formula is None, common_log):
        if formula is None:
            readings += parse(form, parsing_timeout=None)
        else:
            readings += parse(f"{BOX}{{{form}}}", [LatexExtractionConfig()], parsing_timeout=None)
    return readings


def compare(truths: list[object], answer: str) -> int:
    readings = read(answer, any(isinstance(it, str) and "\\log" in it for it in truths))
    # Beside each expression the library gives its text, which takes no time to print.
    shown = next((reading for reading in readings if isinstance(reading, str)), None)
    if shown is None:
        print("No number or formula was found in the answer.", flush=True)
    else:
        print(f"The answer was read as: {shown:.1000}", flush=True)
    return int(verify(truths, readings, timeout_seconds=None))


def print_score(truths: list[object], answer: str, cpu_seconds: int) -> None:
    """Compares in a process of its own, which the kernel can end even within one long sum."""
    child = os.fork()
    if child == 0:
        try:
            resource.setrlimit(resource.RLIMIT_CPU, (cpu_seconds, cpu_seconds + 10))
            resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
            print(compare(truths, answer), flush=True)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if code == -signal.SIGXCPU:
        print(f"Comparing the answer took more than {cpu_seconds} s of CPU time.\n0", flush=True)
    elif code != 0:
        sys.exit(f"the comparison ended with status {code}")


def main() -> None:
    cpu_seconds = max(CPU_SECONDS, round(LOADS * time.process_time()))
    folder = Path(__file__).parent
    truths = []
    for right in json.loads((folder / "accepted.json").read_bytes()):
        readings = read(right.strip())
        if not readings:
            sys.exit(f"{right!r:.200} can't be read as mathematics; write it in LaTeX, in $ signs")
        truths += readings
    print_score(truths, (folder / "answer.txt").read_text(encoding="utf-8").strip(), cpu_seconds)


if __name__ == "__main__":
    main()
