"""The error that bad input raises, the note that doubtful input gets, and the wording that they share."""

import warnings
from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """An error in the user's input. The message names the file, the row or key, and the fix."""


class InputNote(UserWarning):
    """Input that can be used, but may not mean what its author thinks. Commands print it as a note."""


def note(message: str) -> None:
    warnings.warn(message, InputNote, stacklevel=2)


def suggest(given: str, known: Iterable[str]) -> str:
    """A sentence that offers the names nearest to `given`, or all of them if none is near."""
    names = list(known)
    near = get_close_matches(given, names, n=3, cutoff=0.6)
    near += [name for name in names if given and given in name and name not in near]
    if near:
        return f"Did you mean {' or '.join(near)}?"
    return f"Choose from {', '.join(names)}."


def expect(value: object, kind: type, advice: str) -> None:
    """Refuses an argument of another type."""
    if not isinstance(value, kind):
        raise InputError(f"this needs a {kind.__name__}, and got a {type(value).__name__}. {advice}")
