"""What the dispatcher needs of a toolbox."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from governedrun_core.errors import PAGE_LOST
from governedrun_core.errors import ActionFailed as ActionFailed
from governedrun_core.events import Json


@dataclass(frozen=True)
class Output:
    text: str
    # Each is {"mimeType", "data"}, with the data in base64.
    images: Sequence[Json] = ()


class PageLost(ActionFailed):
    def __init__(self) -> None:
        super().__init__(PAGE_LOST)


class PageChanged(ActionFailed):
    """The page was not the approved one, or tried to send something else. Nothing was sent."""


class Toolbox(ABC):
    # Whether an abort cuts short even a call that is not a Read.
    stops_on_abort = False

    def begin(self, uid: str, attempt: int) -> None:  # noqa: B027 (most keep nothing for a run)
        """Called once, before anything else, with the run that it serves."""

    @abstractmethod
    async def list_tools(self) -> dict[str, Json]:
        """By tool name: {"description", "schema"}."""

    @abstractmethod
    async def call(self, tool: str, arguments: Json, idempotency_key: str) -> Output:
        """Send the call at most once.

        ActionFailed means that the tool itself reported an error, or surely never got the call.
        Any other exception leaves the outcome unknown.
        """

    async def observe(self, tool: str, arguments: Json) -> Json:
        """The {"page", "screenshot"} that a call would act on."""
        raise PageLost

    async def call_on_page(self, tool: str, arguments: Json, idempotency_key: str, page: Json) -> Output:
        """As `call`, if the page is still `page`."""
        raise PageLost

    async def close(self) -> None:  # noqa: B027 (most have nothing to close)
        pass


def describe_error(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return f"{type(error).__name__}: {error}".removesuffix(": ")
