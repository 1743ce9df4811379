"""Keeping each profile's `warmRunners` started, and handing them out. Each serves one run, and then ends."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable

from governedrun_core.errors import InvalidInput
from governedrun_core.spec.profile import ProfileSpec
from governedrun_operator import manifests
from governedrun_operator.intake import read_profile
from governedrun_operator.kube import ApiError, Kube, path
from governedrun_operator.pods import Pod
from governedrun_operator.settings import Settings
from governedrun_operator.spares import WARM_LABEL, Spare, version_of, worth_keeping
from governedrun_operator.state import State, TrackedRun

log = logging.getLogger(__name__)
# Not at once: starting a pod would slow the run that has just taken one.
TICK_SECONDS = 0.5
RETRY_SECONDS = 15


class Pool:
    def __init__(
        self, state: State, kube: Kube, settings: Settings, authority: str, is_ready: Callable[[str], bool]
    ) -> None:
        self._state, self._kube, self._settings, self._authority = state, kube, settings, authority
        self._is_ready = is_ready
        self._not_before: dict[tuple[str, str], float] = {}

    def find(self, run: TrackedRun, profile: ProfileSpec) -> Spare | None:
        """A ready pod for a run, whose stored `profile` may be older than the live one."""
        ready = [
            spare
            for uid, spare in self._state.spares.items()
            if (spare.namespace, spare.profile_name) == (run.namespace, run.record.profile_name)
            and self._is_ready(uid)
            and spare.is_usable(time.time())
        ]
        if not ready:
            return None
        fingerprint = manifests.warm_pod(profile, self._settings, self._authority)["metadata"]["labels"][WARM_LABEL]
        return next((spare for spare in ready if spare.fingerprint == fingerprint), None)

    def take(self, run: TrackedRun, profile: ProfileSpec) -> Pod | None:
        if (spare := self.find(run, profile)) is None:
            return None
        state, pod = self._state, spare.pod
        del state.spares[pod.uid]
        state.given[pod.uid], run.pods[pod.uid] = run.uid, pod
        state.unlabelled.add(pod.uid)
        return pod

    async def keep(self) -> None:
        state = self._state
        while True:
            await asyncio.sleep(TICK_SECONDS)
            for uid in list(state.unlabelled):
                await self._hand_over(uid)
            pools = defaultdict[tuple[str, str], list[str]](list, {key: [] for key in state.warm_profiles})
            for uid, spare in state.spares.items():
                pools[spare.namespace, spare.profile_name].append(uid)
            self._not_before = {key: at for key, at in self._not_before.items() if at > time.monotonic()}
            for key in pools.keys() - self._not_before.keys():
                try:
                    await self._refill(key, pools[key])
                except (ApiError, InvalidInput) as error:
                    log.warning("profile %s has too few warm runners: %s", key[1], error, extra={"namespace": key[0]})
                    self._not_before[key] = time.monotonic() + RETRY_SECONDS

    async def _hand_over(self, uid: str) -> None:
        """Make the pod its run's, for kubectl and the garbage collector. The ledger has long said so."""
        run = self._state.runs.get(self._state.given.get(uid, ""))
        try:
            if run and uid in run.pods:
                url, patch = path("pods", run.namespace, run.pods[uid].name), manifests.adoption(run.record, uid)
                await self._kube.request("PATCH", url, patch, "application/merge-patch+json")
        except ApiError as error:
            if error.status not in (404, 409, 422):
                return
        self._state.unlabelled.discard(uid)

    async def _refill(self, key: tuple[str, str], uids: list[str]) -> None:
        state, namespace, body = self._state, key[0], self._state.warm_profiles.get(key)
        spares = [state.spares[uid] for uid in uids if uid in state.spares]
        kept, missing, manifest = [], 0, {}
        if body is not None:
            profile = read_profile(body)
            manifest = manifests.owned_by_profile(manifests.warm_pod(profile, self._settings, self._authority), body)
            fingerprint = manifest["metadata"]["labels"][WARM_LABEL]
            kept = worth_keeping(spares, profile.warm_runners, version_of(body), fingerprint, time.time())
            missing = profile.warm_runners - len(kept)
        surplus = [spare.pod for spare in spares if spare not in kept and not spare.pod.dismissed]
        # All are marked before the first wait, so that none is handed out meanwhile.
        for pod in surplus:
            pod.terminating = True
        for pod in surplus:
            await self._kube.delete(path("pods", namespace, pod.name), pod.uid, gracePeriodSeconds=1)
            if spare := state.spares.get(pod.uid):
                spare.pod.dismissed = True
        if ending := next((pod.ending for pod in surplus if pod.ending), None):
            raise InvalidInput(f"one was lost before it had a run: {ending}")
        for _ in range(missing):
            state.on_pod(await self._kube.request("POST", path("pods", namespace), manifest), gone=False, is_new=True)
