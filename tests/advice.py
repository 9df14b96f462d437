"""Holds the tables of aggregator/diagnose/advice against the installed frameworks."""

import importlib.util
import inspect
import re
from pathlib import Path

from harness import ROOT

TABLES = ROOT / "aggregator/diagnose/advice"
_LITERAL = r'R"\((.*?)\)"|"([^"]*)"'


def texts_of(table):
    """The strings of a table's file, with adjacent literals joined as the compiler joins them."""
    source = re.sub(r"//.*", "", (TABLES / f"{table}.cc").read_text())
    runs = (run[0] for run in re.finditer(rf"(?:(?:{_LITERAL})\s*)+", source))
    return ["".join(raw + plain for raw, plain in re.findall(_LITERAL, run)) for run in runs]


def quoted_in(text):
    return re.findall(r"`([^`]*)`", text)


def parameters(function):
    return set(inspect.signature(function).parameters)


def unknown_names(table, owners, anywhere=()):
    """The names in backticks that the framework does not have.

    `owners` has the settings of each class or function. A clause may only use those of the owners
    that it names, and the names in `anywhere`.
    """
    clauses = [text for text in texts_of(table) if "`" in text]
    assert clauses
    unknown = []
    for clause in clauses:
        names = set(re.findall(r"[A-Za-z_]\w*", " ".join(quoted_in(clause))))
        known = {"True", "False", *owners, *anywhere}.union(
            *(owners.get(name, ()) for name in names)
        )
        unknown += sorted(names - known)
    return unknown


def missing_code(table):
    """The files and functions by which a table recognises something, and that do not exist."""
    source = (TABLES / f"{table}.cc").read_text()
    codes = re.findall(r'\{"(\w+)",\s*"([\w/.]+)"(?:,\s*"(\w*)")?', source)
    assert codes
    missing = []
    for package, path, function in codes:
        file = Path(importlib.util.find_spec(package).submodule_search_locations[0], path)
        if not file.exists() or (function and f"def {function}(" not in file.read_text()):
            missing.append((package, path, function))
    return missing
