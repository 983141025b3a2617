"""The demo and the LeNet example, run as users run them."""

import gzip
import re
import subprocess
import sys

import numpy as np
import pytest

from bench import ROOT, source_environment


def run(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, env=source_environment(), capture_output=True, text=True)


def test_the_demo(tmp_path):
    printed = run("examples/demo.py", "--out", tmp_path / "maps.png").stdout
    assert "kernel" in printed and (tmp_path / "maps.png").stat().st_size
    errors = re.search(r"error +forward (\S+), gradient along x (\S+),", printed).groups()
    assert all(float(error) < 3e-6 for error in errors)


def test_info_names_the_devices():
    assert re.search(
        r"^cpu +CPU.*\ngpu +(not usable: .+|.*sm_\d+)", run("-m", "gpuconv", "info").stdout, re.M
    )


def test_both_networks_learn_the_packaged_digits(tmp_path):
    printed = run("examples/lenet.py", "--out", tmp_path).stdout
    accuracy = {name: float(value) for name, value in re.findall(r"(\w+): ([\d.]+)% of 1,000", printed)}
    assert accuracy["classic"] >= 95 and accuracy["modern"] >= 97
    assert (tmp_path / "lenet.png").stat().st_size


@pytest.mark.parametrize("cut", [False, True])
def test_a_set_in_mnist_format(tmp_path, cut):
    labels = np.arange(128, dtype="uint8") % 2
    images = np.broadcast_to(200 * labels[:, None, None], (128, 28, 28))
    for part, array in ("images", images), ("labels", labels):
        content = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()
        (tmp_path / f"train-{part}-idx{array.ndim}-ubyte.gz").write_bytes(gzip.compress(content))
        (tmp_path / f"t10k-{part}.idx{array.ndim}-ubyte").write_bytes(content[:-1] if cut else content)
    result = run("examples/lenet.py", "--data", tmp_path, "--network", "classic", "--out", tmp_path)
    if cut:
        assert "t10k-images.idx3-ubyte is not a whole IDX file" in result.stderr
    else:
        assert "100.0% of 128" in result.stdout
