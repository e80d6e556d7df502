"""A report that a release wrote is read whole by every later one, since replicas of both run side by side."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path

import pytest

from actum.governance import StoreError
from actum.governance._model.statement import tagged_statement
from actum.governance._store.reports.documents import DocumentFolder, Reports

STORED = json.loads(Path(__file__).with_name("report-v1.json").read_text())


def reports_in(folder, **documents):
    for key, each in documents.items():
        DocumentFolder(folder).put(key, each if isinstance(each, str) else json.dumps(each), 60)
    return Reports(DocumentFolder(folder))


def test_version_1_is_read_whole(tmp_path):
    key = "launch-" + hashlib.sha256(b"aa11").hexdigest()
    reports = reports_in(tmp_path, **{"report-a": STORED["report"], key: STORED["launch"]})
    [report] = reports.live()
    assert ({"version": 1} | asdict(report)).items() >= STORED["report"].items()
    assert reports.launch_of(tagged_statement("files", "aa11", "1", {})) == report.launch


def test_a_description_under_another_launchs_key_is_not_taken_for_that_launch(tmp_path):
    reports = reports_in(tmp_path, **{"launch-" + hashlib.sha256(b"bb22").hexdigest(): STORED["launch"]})
    assert reports.launch_of(tagged_statement("files", "bb22", "1", {})) is None


def test_damaged_reports_and_unknown_fields_hide_no_other_report(tmp_path):
    whole = json.dumps(STORED["report"] | {"added_later": 1})
    damaged = [whole[:cut] for cut in range(0, len(whole), 37)] + ["[]", "3", "{}", "[" * 5000]
    damaged += [json.dumps(STORED["report"] | {key: [3]}) for key in STORED["report"]]
    reports = reports_in(tmp_path, **{f"report-{n}": each for n, each in enumerate([whole, *damaged])})
    assert [each.name for each in reports.live()] == ["files"]


def test_a_newer_version_is_named(tmp_path):
    with pytest.raises(StoreError, match="Upgrade Actum"):
        reports_in(tmp_path, **{"report-a": STORED["report"] | {"version": 2}}).live()
