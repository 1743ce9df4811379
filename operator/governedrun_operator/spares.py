"""Warm runners that wait to be given a run, and which of them to keep: plain data and pure functions."""

from collections.abc import Iterable
from dataclasses import dataclass

from governedrun_core.events import Json
from governedrun_core.names import GROUP
from governedrun_core.text import epoch_seconds
from governedrun_operator.pods import Pod, read_pod

# Its value is a fingerprint of the pod, so a run gets a warm pod only if a cold one would be its like.
WARM_LABEL = f"{GROUP}/warm"
PROFILE_VERSION = f"{GROUP}/profile-version"
# A pod reads its Secrets once, when it starts.
MAX_AGE_SECONDS = 600


@dataclass
class Spare:
    pod: Pod
    namespace: str
    profile_name: str
    profile_version: str
    fingerprint: str
    created: float

    def is_usable(self, now: float) -> bool:
        return not (self.pod.ending or self.pod.terminating) and now < self.created + MAX_AGE_SECONDS


def read_spare(body: Json) -> Spare:
    metadata = body["metadata"]
    return Spare(
        read_pod(body),
        metadata["namespace"],
        next((owner["name"] for owner in metadata.get("ownerReferences", ())), ""),
        metadata.get("annotations", {}).get(PROFILE_VERSION, ""),
        metadata["labels"][WARM_LABEL],
        epoch_seconds(metadata["creationTimestamp"]),
    )


def version_of(profile: Json) -> str:
    return f"{profile['metadata']['uid']}.{profile['metadata']['generation']}"


def worth_keeping(spares: Iterable[Spare], wanted: int, version: str, fingerprint: str, now: float) -> list[Spare]:
    """The oldest, which are the likeliest to be ready, of those that are like the profile's pods of today."""
    current = [
        spare
        for spare in spares
        if (spare.profile_version, spare.fingerprint) == (version, fingerprint) and spare.is_usable(now)
    ]
    return sorted(current, key=lambda spare: spare.created)[:wanted]
