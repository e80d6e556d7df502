"""Each kind of service, around the one implementation."""

import os
from pathlib import Path

from actum import Service
from actum.client import connect
from actum.deploy import Managed, Worker
from tests.behaviour.subject.specimen import Specimen

ROOT = Path(__file__).parent / "subject"

KINDS = {
    "local": lambda upstream: Service(Specimen, Specimen()),
    "remote": lambda upstream: connect(Specimen, upstream, headers={"X-Scopes": "read admin"}),
    "worker": lambda upstream: Worker(Specimen, "specimen:Specimen", root=ROOT),
    "managed": lambda upstream: Managed(Specimen, Service(Specimen, Specimen()), name="specimen"),
}

# As the TARGET of the stdio server.
if kind := os.environ.get("SPECIMEN_KIND"):
    service = KINDS[kind](os.environ["SPECIMEN_UPSTREAM"])
