"""actum-gateway.lock, as it was written. Never regenerate it."""

import json
import shutil
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from actum.gateway._config.client_file import launches_in, read_config

KEPT = Path(__file__).parent
#: Approvals hold these.
DIGESTS = {
    "node": "fe7c87aef4e95cf7d1cc236d9f8b201a215ac8a634de2249845578a14a5cfe4c",
    "python": "0b90db9260ecaf026ab6dd1f8cca4d7d11c6fd27c9969f3113785be207a4dd03",
    "image": "bd97db3207d285aa1533c9b57553886d3a66f8e59231b7e4a21252af26e5e45e",
    "built": "7496e6c4ac4769ca6f82cf76c22c67d5660a15be9378ad1bb1d6c66b93069515",
    "local": "aa2c86f8c8eff46c3f4430a0c9751f384cf369b7c16691e18cc357ecaf1332d9",
}


def launches_with(lock, folder):
    (folder / "actum-gateway.lock").write_text(lock)
    return launches_in(read_config(shutil.copy(KEPT / "gateway-locked-v1.json", folder)))[0]


def test_stored_locks_still_give_their_launches_the_same_hashes_and_are_written_back_unchanged(tmp_path):
    kept = (KEPT / "gateway-v1.lock").read_text()
    launches = launches_with(kept, tmp_path)
    assert {name: each.digest for name, each in launches.items()} == DIGESTS
    (tmp_path / "actum-gateway.lock").unlink()
    for each in launches.values():
        each.code.save(keep_others=False)
    assert (tmp_path / "actum-gateway.lock").read_text() == kept


def places_in(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places_in(value[key])


ADDRESSES = ["https://example.com/a.tgz", "github:a/b", "a/b", "file:../a", "../a", "1.0\n--index-url x"]
JUNK = (
    st.none() | st.integers() | st.text("aZ9 \n", min_size=1) | st.sampled_from([*ADDRESSES, [0], {"a": 0}])
)


@settings(max_examples=150)
@given(data=st.data(), junk=JUNK)
def test_no_edit_of_a_lock_keeps_its_hash_or_brings_in_an_address(tmp_path_factory, data, junk):
    document = json.loads((KEPT / "gateway-v1.lock").read_text())
    name = data.draw(st.sampled_from(sorted(DIGESTS)))
    holder, key = data.draw(st.sampled_from(list(places_in(document["servers"][name]))))
    holder[key] = junk
    launch = launches_with(json.dumps(document), tmp_path_factory.mktemp("edited")).get(name)
    assert launch is None or launch.digest != DIGESTS[name]
    # npm itself keeps a program's path inside its package, and only compares the names of platforms.
    is_text_only = key in ("notes", "os", "cpu") or holder == [junk]
    if junk in ADDRESSES and not is_text_only:
        assert launch is None or launch.code.lock is None
