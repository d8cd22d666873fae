from pathlib import Path

import pandas as pd
import pytest
from helpers import TINY, TINY_FLAGS

import serwed_jax
from serwed_jax import SerwedError
from serwed_jax.ingest.tables.storm_lists import parse_storm_list

TABLE = pd.DataFrame({"storm": ["007", "7", "Van Co", "NA", "Sid", "2005/12"]}, dtype="str")


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        "007,Van Co,NA",
        "007; Van Co ;NA;\n",
        "\ufeff007\r\n\r\nVan Co\r\nNA\r\n007\r\n",
        '"007", "Van Co"\t"NA"',
        "# test storms\n007\nVan Co\n#7\nNA",
        "\ufeffStorm ID\r007\rVan Co\rNA",
        "storms\n007,Van Co,NA",
        "Held out in 2024\n\nstorm\n007\nVan Co\nNA",
        "Held out;;\nwind;storm name;Storm ID\n7;Sid;007\n1,5;b;Van Co\n;;\n90;c;NA",
        ",storm\n6,007\n7,Van Co\n8,NA\n",
    ],
)
def test_file_variants_give_the_same_storms(text):
    Path("a,b.txt").write_bytes(text.encode())
    assert parse_storm_list("a,b.txt", TABLE) == parse_storm_list(Path("a,b.txt"), TABLE) == ["007", "Van Co", "NA"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "lists no storms"),
        (b"storm\r\n\r\n", "lists no storms"),
        (b"\x81\x8d\x8f", "is not text"),
        (b"007,7\nNA,120", "several columns and no header"),
        (b"storm,wind\n007,50\n,60", "line 3 has no storm id"),
        (b"storm,wind,storm_id\n7,7,007", "exactly one storm column"),
        (b"sid\n007", "both a storm and a column name"),
    ],
)
def test_empty_or_ambiguous_file_is_rejected(content, cause):
    Path("storms.csv").write_bytes(content)
    with pytest.raises(SerwedError, match=cause):
        parse_storm_list("storms.csv", TABLE)


@pytest.mark.parametrize(
    ("holdout", "cause"),
    [
        ("strms.txt", "neither a file nor a storm"),
        ("lists/storms", "neither a file nor a storm"),
        (Path("7"), "is not a file"),
        ("007", "both a storm and a file"),
        ("7,./007", "either one file or storm ids"),
    ],
)
def test_missing_or_ambiguous_path_is_rejected(holdout, cause):
    Path("007").write_text("NA")
    with pytest.raises(SerwedError, match=cause):
        parse_storm_list(holdout, TABLE)


def test_ids_are_distinguished_from_paths_and_headers():
    Path("007").write_text("NA\nSid")
    Path("7").mkdir()
    assert parse_storm_list("./007", TABLE) == parse_storm_list(Path("007"), TABLE) == ["NA", "Sid"]
    assert parse_storm_list("007,", TABLE) == parse_storm_list(["007"], TABLE) == ["007"]
    assert parse_storm_list("7", TABLE) == ["7"]
    assert parse_storm_list("2005/12, ~unknown", TABLE) == ["2005/12", "~unknown"]
    assert parse_storm_list("", TABLE) == []


def test_train_reads_the_file_resumes_with_it_and_never_deletes_it(serwed, data):
    Path("storms.txt").write_text("storm\nsim000\nsim001\nsim002\n")
    generator = serwed_jax.train(data, "run", steps=1, settings=TINY, holdout=Path("storms.txt"))
    assert generator.run.record.held_out_storms == ["sim000", "sim001", "sim002"]
    path = Path("storms.txt").rename("run/samples/storms.txt")
    command = "train", data, "--out", "run", "--steps", 1, *TINY_FLAGS, "--holdout", path
    assert "already finished" in serwed(*command).err
    assert "would destroy the input" in serwed(*command, "--force", status=2).err
    path.write_text("sim003")
    assert "held-out storms: saved sim000, sim001, sim002, now sim003" in serwed(*command, status=2).err
