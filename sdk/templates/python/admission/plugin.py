"""The admission rule `plugin-name`: allows only the images of a list."""

from berth_sdk import manifest
from berth_sdk.admission import AdmissionPlugin, Allow, Decision, Job, Refuse

IMAGES = ["alpine", "busybox"]

Manifest = manifest(
    "plugin-name",
    "0.1.0",
    "Say here, in one line, what it is for",
    admission_rules=["plugin-name"],
)


class Admission(AdmissionPlugin):
    def admit(self, job: str) -> Decision:
        for image in Job.parse(job).images:
            if image not in IMAGES:
                # The job's owner reads the reason, so it says what to change.
                return Refuse(f"{image} is not allowed here: use alpine or busybox")
        return Allow()
