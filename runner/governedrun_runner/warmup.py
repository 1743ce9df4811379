"""What a warm runner does before it has a run: the work that every first use would otherwise repeat."""

from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from typing import Any, NoReturn

import anyio
import anyio.lowlevel
from agents import Agent, MaxTurnsExceeded, Model, ModelResponse, Runner, Usage

from governedrun_core.spec.profile import ProfileSpec
from governedrun_core.spec.run import RunSpec
from governedrun_runner.loop import CONFIG
from governedrun_runner.web import tls_context

_POLICY = {"task": "Warm up.", "outputSchema": {"type": "object"}, "forbidden": [{"actions": ["*"], "when": "true"}]}


class _Silent(Model):
    async def get_response(self, *_: Any, **__: Any) -> ModelResponse:
        return ModelResponse([], Usage(), None)

    def stream_response(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError


async def warm_up(toolbox_kinds: Iterable[str]) -> None:
    """Contacts nothing."""
    for kind in toolbox_kinds:
        import_module(f"governedrun_runner.toolboxes.{kind}")
    RunSpec.model_validate({"policy": _POLICY})
    ProfileSpec.model_validate({"model": {"name": "none"}})
    tls_context("https:")
    await anyio.lowlevel.checkpoint()  # Or the MCP client's first wait would load anyio's backend.
    with suppress(MaxTurnsExceeded):
        await Runner.run(Agent("warm-up", model=_Silent()), "", max_turns=1, run_config=CONFIG)
