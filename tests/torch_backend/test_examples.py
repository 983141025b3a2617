import re
import runpy
import subprocess
import sys

from skimage import io

from bench import ROOT
from bench.overheads import source_environment


def decibels(output):
    return [float(figure) for figure in re.findall(r"([\d.]+) dB", output)]


def test_training_with_pytorch(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["train_with_pytorch.py", "--steps", "100"])
    runpy.run_path(str(ROOT / "examples/train_with_pytorch.py"), run_name="__main__")
    output = capsys.readouterr().out
    noisy, denoised = decibels(output)
    assert denoised > noisy + 6 and "grad_weight" in output


def test_deblurring_without_pytorch(tmp_path):
    script = "import sys; from examples import deblur; deblur.main(); assert 'torch' not in sys.modules"
    command = [sys.executable, "-c", script, "--out", tmp_path / "both.png"]
    blurred, deblurred = decibels(
        subprocess.check_output(command, cwd=ROOT, env=source_environment(), text=True)
    )
    assert deblurred > blurred + 10
    assert io.imread(tmp_path / "both.png").shape == (512, 1024, 3)
