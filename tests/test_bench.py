"""The benchmark's list of layers, its command, and its summaries. Nothing here asserts a time."""

import math

import pytest

import bench.__main__ as command
from bench import ROOT, chart, measure, records, summary
from bench.calls import make_call
from bench.cases import PASSES, cases_of
from bench.workloads import STANDARD, Row, read_rows

HEADER = "suite,op,n_gpu,n_cpu,c,h,w,k,r,s,stride,padding,dilation,groups"
CONV, POOL = "tiny,conv,4,2,6,9,11,6,3,3,2,1,1,1", "tiny,max_pool,4,2,6,9,11,6,3,3,2,1,1,1"


@pytest.fixture
def csv(tmp_path):
    def write(*lines):
        path = tmp_path / "mine.csv"
        path.write_text("\n".join(lines) + "\n", encoding="utf-8")
        return path

    return write


def test_the_kept_lists_share_no_layer():
    tuned, untuned = read_rows(STANDARD), read_rows(STANDARD.with_name("untuned.csv"))
    assert (len(tuned), len({row.suite for row in untuned})) == (56, 3)
    assert not {str(row) for row in tuned} & {str(row) for row in untuned}


@pytest.mark.parametrize(
    "lines",
    [
        (HEADER, CONV),
        ("\ufeff" + HEADER.upper().replace("_", " "), "", CONV + ",", ",,,"),
        ("My layers", "", HEADER.replace(",", ";"), "# the stem", CONV.replace(",", "; ")),
        (HEADER + ",note", CONV.replace(",9,", ",9.0,") + ',"first, of many"'),
    ],
)
def test_lists_as_people_save_them(csv, lines):
    assert read_rows(csv(*lines)) == [Row(1, "tiny", "conv", 4, 2, 6, 9, 11, 6, 3, 3, 2, 1, 1, 1)]


def test_columns_have_defaults(csv):
    conv, pool = read_rows(csv("op,n,c,h,w,k,r", "conv,2,6,9,11,4,3", "avg_pool,2,6,9,11,,3"))
    assert conv == Row(1, "mine", "conv", 2, 2, 6, 9, 11, 4, 3, 3, 1, 0, 1, 1)
    assert pool == Row(2, "mine", "avg_pool", 2, 2, 6, 9, 11, 6, 3, 3, 3, 0, 1, 1)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ((CONV,), "no header"),
        ((HEADER,), "lists no layers"),
        ((HEADER.replace("stride", "strides"), CONV), "line 1: the column 'strides' is unknown"),
        ((HEADER, CONV.replace(",9,", ",1.000,")), "line 2: h is '1.000'"),
        ((HEADER, CONV, CONV.replace(",9,", ",1,024,")), "line 3: it has 15 cells"),
        ((HEADER, CONV[:-4]), "line 2: it has 12 cells"),
        ((HEADER, CONV.replace("conv", "deconv")), "line 2: op is 'deconv'"),
        ((HEADER, CONV[:-1] + "4"), "line 2: groups is 4"),
        ((HEADER, CONV.replace(",3,3,", ",30,3,")), "line 2: .* spans 30"),
    ],
)
def test_a_bad_list_is_refused_with_its_line(csv, lines, message):
    with pytest.raises(ValueError, match=message):
        read_rows(csv(*lines))


def test_a_case_describes_the_call_that_is_timed(csv):
    rows = read_rows(csv(HEADER, CONV, POOL, POOL.replace("max", "avg")))
    cases = cases_of(rows, PASSES, ["float32", "float32-fast", "bfloat16"], on_gpu=False)
    assert len(cases) == 3 * 3 + 2 * 2 * 2
    for case in cases:
        assert [step.problem for step in make_call(case, on_gpu=False).explanation.steps] == [case.problem]


def test_the_command_stores_results_that_the_chart_draws(csv, tmp_path, capsys):
    out, image = tmp_path / "results.jsonl", tmp_path / "chart.svg"
    options = ["--workloads", str(csv(HEADER, CONV, POOL)), "--out", str(out), "--device", "cpu", "--quick"]
    assert command.main([*options, "--peers", "channels-last", "onnxruntime"]) == 0
    machine, *timings = records.load(out)
    assert "torch" in machine["packages"] and "cache" not in machine
    assert [(each["row"], each["pass"], len(each["seconds"])) for each in timings] == [
        (1, "forward", 4),
        (1, "grad_input", 3),
        (1, "grad_weight", 3),
        (2, "forward", 4),
        (2, "grad_input", 3),
    ]
    assert all(error < 3e-6 for each in timings for error in each["errors"].values())
    capsys.readouterr()
    assert chart.main([str(out), "--out", str(image)]) == 0
    assert "vs onnxruntime" in capsys.readouterr().out
    assert "tiny" in image.read_text()


def test_a_failed_case_fails_the_command_but_not_the_others(csv, monkeypatch, capsys):
    def fail_on_convolution(case, *rest, real=measure.measure):
        if case.row.op == "conv":
            raise RuntimeError("planted")
        return real(case, *rest)

    monkeypatch.setattr(measure, "measure", fail_on_convolution)
    options = [
        "--workloads",
        str(csv(HEADER, CONV, POOL)),
        "--passes",
        "forward",
        "--device",
        "cpu",
        "--quick",
    ]
    assert command.main(options) == 1
    printed = capsys.readouterr().out
    assert "Failed: 1 tiny" in printed and "of 1 cases" in printed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--rows", "57"], "from 1 to 56"),
        (["--suite", "resnet"], "resnet50"),
        (["--workloads", "no.csv"], "no.csv"),
    ],
)
def test_bad_options_name_their_cause(options, message, capsys):
    with pytest.raises(SystemExit):
        command.main(options)
    assert message in capsys.readouterr().err


def timing(row, suite, **seconds):
    case = dict(
        kind="timing", device="a device", type="float32", row=row, suite=suite, op="conv", layer="", n=1
    )
    limits = dict(limit_seconds=0.5, bytes=1, peak_multiply_adds=1e9, copy_bandwidth=1e9)
    return (
        case
        | limits
        | {"pass": "forward", "schedule": "", "errors": {}, "seconds": dict(gpuconv=1, **seconds)}
    )


def test_suites_weigh_alike_and_losses_show():
    stored = [
        timing(1, "a", PyTorch=100),
        timing(1, "a", PyTorch=2, other=1),
        timing(2, "a", PyTorch=32),
        timing(3, "b", PyTorch=0.5),
        timing(1, "a", PyTorch=2),
    ]
    (cases,) = summary.settings(stored).values()
    assert math.isclose(summary.mean_of_suites(cases, summary.speedup), math.sqrt(8 * 0.5))
    assert summary.speedup_over_best(cases[0]) == 1
    assert "Slower than PyTorch: 1 of 3 cases" in summary.markdown(stored)
    assert "3 results were not checked" in summary.markdown(stored)


def test_stored_records_hold_no_folders_and_survive_a_cut_line(tmp_path):
    path = tmp_path / "results.jsonl"
    path.write_text('{"kind": "tim')
    records.append(path, {"kind": "check", "failure": f"{ROOT}/bench/a.py: /home/me/b.so, 3x3/2 in 5 GB/s"})
    assert records.load(path) == [{"kind": "check", "failure": "bench/a.py: b.so, 3x3/2 in 5 GB/s"}]
