"""The generated reference is current, and the examples in it run."""

import doctest
import inspect
import re
import shutil
import socket

import numpy as np
import pandas as pd
import pytest
from helpers import TINY, start_python, wait_for_process
from write_reference import REFERENCE_DIRECTORY, list_public_objects, render_pages

import serwed_jax
from serwed_jax.workflows import demonstration

PUBLIC_OBJECTS = list_public_objects()


def test_reference_matches_the_source():
    saved_pages = {path.name: path.read_text(encoding="utf-8") for path in REFERENCE_DIRECTORY.iterdir()}
    assert saved_pages == render_pages(), "Run scripts/write_reference.py."


@pytest.mark.parametrize("name", [name for name, item in PUBLIC_OBJECTS.items() if inspect.isfunction(item)])
def test_docstring_describes_every_parameter(name):
    function = PUBLIC_OBJECTS[name]
    entries = re.findall(r"^    ([\w*, ]+): ", inspect.getdoc(function), re.MULTILINE)
    assert inspect.signature(function).parameters.keys() - {"self"} <= set(re.findall(r"\w+", " ".join(entries)))


@pytest.mark.parametrize("name", [name for name in PUBLIC_OBJECTS if name != "join_cluster"])
def test_docstring_example_runs(name, generator, storms, data, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    shutil.copy(data, "storms.npz")
    shutil.copytree(generator.run.path, "run")
    if '"estimator"' in PUBLIC_OBJECTS[name].__doc__:
        shutil.copytree(request.getfixturevalue("estimator").path, "estimator")
    train = serwed_jax.train

    def train_small_network(*arguments, **options):
        return train(*arguments, **options | {"settings": TINY})

    for module in (serwed_jax, demonstration):
        monkeypatch.setattr(module, "train", train_small_network)
    monkeypatch.setattr(demonstration, "simulate", lambda: storms)  # test_installed.py runs the demo at its full size
    namespace = {"serwed_jax": serwed_jax, "np": np, "pd": pd}
    example = doctest.DocTestParser().get_doctest(PUBLIC_OBJECTS[name].__doc__, namespace, name, None, None)
    result = doctest.DocTestRunner(verbose=False).run(example)
    assert (result.failed, result.attempted > 0) == (0, True)


def test_cluster_example_runs_in_a_new_process():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        docstring = serwed_jax.join_cluster.__doc__.replace("29500", str(probe.getsockname()[1]))
    program = f"""
import doctest, serwed_jax
example = doctest.DocTestParser().get_doctest({docstring!r}, globals(), "join_cluster", None, None)
assert doctest.DocTestRunner().run(example) == (0, 3)
"""
    wait_for_process(start_python("-c", program))
