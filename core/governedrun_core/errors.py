"""Errors whose message is written for the person who has to act on it."""

# What the model is told, by the engine or by the browser's toolbox.
PAGE_LOST = (
    "The browser has no page. If it had one, that was lost with its login and all that was filled in, "
    "and any request to approve an action on it is void. Open the page again."
)


class GovernedRunError(Exception):
    """Shown to users as it is, without a traceback."""


class InvalidInput(GovernedRunError):
    """A manifest, policy or argument cannot be used as given."""


class NotFound(GovernedRunError):
    """No such run, ledger or item."""


class Refused(GovernedRunError):
    """The request is understood, but the run's state does not allow it."""


class LedgerUnavailable(GovernedRunError):
    """The ledger cannot be read or written just now. Nothing was changed."""


class ActionFailed(Exception):
    """A tool's own report that an action failed. The model is told the message."""


class OutcomeUnknown(Exception):
    """Raised by a Python action that cannot tell whether it took effect. A person is asked."""
