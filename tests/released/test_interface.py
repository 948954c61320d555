"""A program that was written against a release keeps working."""

import json

import pytest

from tests.released.interface import FOLDER, interface
from tests.results.format_1 import make

IN_THE_CHANGELOG = [
    f"/python/{name}/()/prior_potentials was (), and is None"
    for name in ("compare", "evidence", "rank")
]


def breaks(now, then, where=""):
    """What was removed or changed. Anything may be added, except a required argument."""
    if not isinstance(then, dict):
        return [] if now == then else [f"{where} was {then}, and is {now}"]
    found = [f"{where}/{key} is gone" for key in then if key not in now]
    found += [
        b for key in then if key in now for b in breaks(now[key], then[key], f"{where}/{key}")
    ]
    added = (key for key in now if key not in then and str(now[key]).endswith("required"))
    return found + [f"{where}/{key} is new and required" for key in added]


@pytest.mark.parametrize("release", sorted(FOLDER.glob("*.json")), ids=lambda path: path.stem)
def test_every_name_argument_default_and_flag_is_kept(release):
    assert breaks(interface(), json.loads(release.read_text())) == IN_THE_CHANGELOG


def test_each_kind_of_break_is_seen():
    then = {"f": {"a": "0: required", "b": "1", "c": "2"}}
    assert breaks({"f": {"a": "1: required", "b": "1", "d": "3", "e": "required"}}, then) == [
        "/f/c is gone",
        "/f/a was 0: required, and is 1: required",
        "/f/e is new and required",
    ]


def keys(value, where=""):
    if isinstance(value, list):
        return {key for item in value for key in keys(item, where)}
    items = value.items() if isinstance(value, dict) else ()
    return {where, *(key for name, item in items for key in keys(item, f"{where}/{name}"))}


@pytest.mark.slow
def test_fresh_results_have_every_json_key():
    for name, result in make.results().items():
        then = json.loads((make.FOLDER / f"{name}.json").read_text())["json"]
        now = result.to_dict()
        # A part that is no longer absent needs no reason.
        gained = {f"/absent/{part}" for part in then.get("absent", ()) if now[part] is not None}
        assert keys(then) - keys(now) == gained, name
