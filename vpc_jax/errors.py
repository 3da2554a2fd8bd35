"""The error that reaches a user as one message, without a traceback."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake in the input. The message names the cause and the mend."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)


def require_known(what: str, name: str, known: Iterable[str]) -> None:
    """Refuses a name that is not among `known`, and offers the nearest."""
    known = sorted(known)
    if name in known:
        return
    near = difflib.get_close_matches(name, known, n=1)
    hint = f" Did you mean '{near[0]}'?" if near else ""
    choices = f" Choose from: {', '.join(known)}." if len(known) <= 30 else ""
    raise UserError(f"Unknown {what} '{name}'.{hint}{choices}")
