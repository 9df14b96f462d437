"""This module finds what a program does with a value, from the statement that a frame runs."""

import ast
import functools
import itertools
import linecache
import re
from types import CodeType, FrameType
from typing import NamedTuple

_MAX_EXPRESSION_LENGTH = 60
_SHOWING_CALL = re.compile(
    r"_?(print.*|log_.*|log|debug|info|warn.*|error|add_scalars?|format|set_postfix)"
)
_NUMERIC_CHECK = re.compile(r"is_?(nan|inf|finite)|overflow|found_inf|inf_or_nan", re.I)


class Use(NamedTuple):
    expression: str = "a value from the GPU"
    is_only_shown: bool = False  # It is printed or logged.
    is_check: bool = False  # It is tested for an error, or for a number that is not finite.
    is_tally: bool = False  # It is added to a total, as in `correct += hits.item()`.
    ends_loop: bool = False  # It decides whether a `while` loop goes on.


def use_at(frame: FrameType) -> Use:
    """Nothing is known of code that has no source."""
    return _use_at(frame.f_code, frame.f_lasti)


@functools.cache
def _use_at(code: CodeType, offset: int) -> Use:
    position = next(itertools.islice(code.co_positions(), offset // 2, None))
    line, end_line, column, end_column = position
    if line is None or end_line is None or column is None or end_column is None:
        return Use()
    path = _path_to(_parse(code.co_filename), (line, column), (end_line, end_column))
    statements = [index for index, node in enumerate(path) if isinstance(node, ast.stmt)]
    if not statements:
        return Use()
    outer, (statement, *inner) = path[: statements[-1]], path[statements[-1] :]
    # Python 3.11 gives the test of a condition the position of its whole statement.
    expression = inner[-1] if inner else getattr(statement, "test", statement)
    text = ast.unparse(expression).partition("\n")[0]
    loops = [node for node in outer if isinstance(node, ast.While | ast.For | ast.FunctionDef)]
    return Use(
        expression=text
        if len(text) <= _MAX_EXPRESSION_LENGTH
        else f"{text[:_MAX_EXPRESSION_LENGTH]}...",
        is_only_shown=any(map(_shows, inner)) and _is_message(statement, inner),
        is_check=_is_check(statement),
        is_tally=isinstance(statement, ast.AugAssign) and isinstance(statement.op, ast.Add),
        ends_loop=isinstance(statement, ast.While)
        or any(_ends(loop, statement) for loop in loops[-1:]),
    )


@functools.cache
def _parse(file: str) -> ast.AST:
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):  # The file has changed since it was imported.
        return ast.parse("")


def _path_to(node: ast.AST, start: tuple[int, int], end: tuple[int, int]) -> list[ast.AST]:
    """Returns the statements and expressions around a stretch of source, outermost first."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt | ast.expr):
            if found := _path_to(child, start, end):
                return found
        elif (child.lineno, child.col_offset) <= start and end <= (
            child.end_lineno or 0,
            child.end_col_offset or 0,
        ):
            return [child, *_path_to(child, start, end)]
    return []


def _shows(node: ast.AST) -> bool:
    if isinstance(node, ast.Call):
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        return bool(_SHOWING_CALL.fullmatch(name))
    return isinstance(node, ast.JoinedStr)


def _is_message(statement: ast.AST, inner: list[ast.AST]) -> bool:
    """A logarithm has a logger's name, but its result is used."""
    return isinstance(statement, ast.Expr) or any(isinstance(node, ast.JoinedStr) for node in inner)


def _is_check(statement: ast.AST) -> bool:
    if isinstance(statement, ast.Assert | ast.Raise):
        return True
    if (
        isinstance(statement, ast.If)
        and not statement.orelse
        and all(map(_complains, statement.body))
    ):
        return True
    return bool(_NUMERIC_CHECK.search(ast.unparse(getattr(statement, "test", statement))))


def _complains(statement: ast.AST) -> bool:
    return isinstance(statement, ast.Raise) or (
        isinstance(statement, ast.Expr) and _shows(statement.value)
    )


def _ends(loop: ast.AST, statement: ast.AST) -> bool:
    """Returns whether `statement` leaves a `while` loop, or sets a variable on which that hangs."""
    if not isinstance(loop, ast.While):
        return False
    exits = [node.test for node in ast.walk(loop) if isinstance(node, ast.If) and _leaves(node)]
    assigned = _names([statement], ast.Store)
    return _leaves(statement) or bool(assigned & _names([loop.test, *exits], ast.Load))


def _names(trees: list[ast.AST], context: type[ast.expr_context]) -> set[str]:
    nodes = (node for tree in trees for node in ast.walk(tree))
    return {
        node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, context)
    }


def _leaves(statement: ast.AST) -> bool:
    branches = statement.body + statement.orelse if isinstance(statement, ast.If) else []
    return any(isinstance(each, ast.Break | ast.Return) for each in branches)
