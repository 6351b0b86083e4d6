"""The commands demo, train, sample and score, as a user runs them."""

import io
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import assert_distributed, random_case, ring

import ebm
from ebm.cli import main
from ebm.cli.design import build, choose_units
from ebm.cli.inputs import parse_clamp, unit_names
from ebm.io.tables.files import DataTable

RNG = np.random.default_rng(0)
COINS = RNG.integers(0, 2, (200, 2))
PAIRS = pd.DataFrame(COINS[:, [0, 0, 1, 1]], columns=["a", "b", "c", "d"])
"""Two fair coins, each written twice: the best log-likelihood is -1.39, and independence gives -2.77."""


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    """Run a command line in a folder that holds pairs.csv and the untrained zero.ebm."""
    monkeypatch.chdir(tmp_path)
    PAIRS.to_csv("pairs.csv", index=False)
    ebm.save(ebm.RBM(list(PAIRS), 2), "zero.ebm")

    def run(line, code=0):
        with pytest.raises(SystemExit) as exit:
            main(line.split())
        outcome = Outcome(exit.value.code, *capfd.readouterr())
        assert outcome.code == code, outcome.err
        return json.loads(outcome.out) if "--json" in line else outcome

    return run


def parameters(path):
    return np.concatenate([term.parameters.ravel() for term in ebm.load(path).terms])


def test_demo(run):
    out = run("demo").out
    assert "Parted 535 of 820. Exact inference says that 535 is the most." in out
    assert float(out.split("per woman: ")[1].split(",")[0]) > -6


def test_help_loads_no_heavy_library():
    code = "import sys, ebm.cli; print(sorted({'numba', 'scipy', 'pandas'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


@pytest.mark.parametrize("model", ["rbm", "bm"])
def test_train_then_score_then_sample(run, model):
    out = run(f"train pairs.csv --model {model} --epochs 500 --seed 0").out
    assert "Columns    a, b, c, d" in out
    score = run("score pairs.ebm pairs.csv --json")
    assert score["exact"] and -1.6 < score["value"] < -1.37
    drawn = pd.read_csv(io.StringIO(run("sample pairs.ebm -n 400 --clamp a=1,d=0 --seed 0").out))
    assert list(drawn) == list(PAIRS) and len(drawn) == 400
    assert drawn.mean().tolist() == pytest.approx([1, 1, 0, 0], abs=0.1)


def test_train_is_fit(run):
    options = "--hidden 3 --sampler cd -k 2 --epochs 3 --batch-size 7 --learning-rate 0.02 --weight-decay 0.1"
    result = run(f"train pairs.csv -o m.ebm {options} --seed 4 --json")
    rbm = ebm.RBM(list(PAIRS), 3)
    ebm.fit(
        rbm, PAIRS, sampler=ebm.CD(2), epochs=3, batch_size=7, learning_rate=0.02, weight_decay=0.1, seed=4
    )
    assert np.array_equal(ebm.load("m.ebm").weights, rbm.weights)
    assert (result["epochs"], result["columns"], result["validation_log_likelihood"]) == (
        3,
        list(PAIRS),
        None,
    )


def test_images_are_flattened_and_binarised_or_scaled(run):
    pixels = RNG.integers(0, 256, (30, 2, 3, 1), dtype=np.uint8)
    np.savez("images.npz", x_train=pixels, x_test=pixels[:5])
    assert "--threshold 127 or --scale 255" in run("train images.npz", 1).err
    for option, values in [("--threshold 127", pixels > 127), ("--scale 255", pixels / np.float32(255))]:
        np.save("plain.npy", values.reshape(30, 6))
        run(f"train images.npz {option} -o a.ebm --epochs 2 --seed 0")
        run("train plain.npy -o b.ebm --epochs 2 --seed 0")
        assert np.array_equal(parameters("a.ebm"), parameters("b.ebm"))
    assert "--threshold 127" in run("score a.ebm images.npz", 1).err
    assert run("score a.ebm images.npz --key x_test --threshold 127 --json")["n_rows"] == 5


def test_a_threshold_keeps_missing_values(run):
    Path("gaps.csv").write_text("a,b,c,d\n9,,,2\n")
    assert run("score zero.ebm gaps.csv --threshold 5 --json")["value"] == pytest.approx(2 * np.log(0.5))


def test_validation_stops_early_and_reports_the_saved_model(run):
    np.savez("split.npz", train=PAIRS, valid=COINS[:, [0, 1, 0, 1]])
    result = run("train split.npz --validation-key valid --patience 2 --epochs 100 --seed 0 --json")
    assert result["stop_reason"] == "patience" and result["saved_epoch"] < result["epochs"] < 100
    saved = run("score split.ebm split.npz --key valid --json")
    assert result["validation_log_likelihood"] == pytest.approx(saved["value"])


@pytest.mark.parametrize(
    ("columns", "options", "expected"),
    [
        ([[0, 1], [0.5, np.nan]], [], "Binary Binary"),
        ([[-1, 1], [1, 1]], [], "Spin Spin"),
        ([[1, 1], [1, 1]], [], "Binary Binary"),
        ([[0, 1], [0.5, 0.2], [-3, 2], [1990, 2020], [-1, 1]], [], "Binary Gaussian Gaussian Gaussian Spin"),
        ([[0, 1], [0, 4]], ["categorical"], "Categorical5 Categorical5"),
        ([[0, 1], [0, 4], [7, 9]], ["1=categorical", "2=gaussian"], "Binary Categorical5 Gaussian"),
        ([[0, 1], [0, 4]], ["gaussian", "0=binary"], "Binary Gaussian"),
    ],
)
@pytest.mark.parametrize("kind", ["rbm", "bm"])
def test_unit_types_and_wiring(columns, options, expected, kind):
    units = choose_units(DataTable(np.array(columns).T, None), options)
    assert " ".join(f"{type(own).__name__}{getattr(own, 'k', '')}" for own in units) == expected
    model, n = build(kind, units, None, 2), len(units)
    graph = model.to_networkx()
    assert unit_names(model) == [f"v{column}" for column in range(n)] + ["h0", "h1"]
    assert [type(graph.nodes["v", column]["units"]) for column in range(n)] == list(map(type, units))
    assert graph.number_of_edges() == (2 * n if kind == "rbm" else (n + 2) * (n + 1) // 2)


def test_a_mixed_table_keeps_its_columns(run):
    table = pd.DataFrame(
        {"height": RNG.normal(170, 9, 200), "id": "x", "left": COINS[:, 0], "h0": COINS.sum(1)}
    )
    table.to_csv("people.csv", index=False)
    run("train people.csv --exclude id --units h0=categorical --hidden 2 --epochs 20 --seed 0")
    run("sample people.ebm -n 500 -o drawn.csv --burn-in 50 --seed 0")
    drawn = pd.read_csv("drawn.csv")
    assert list(drawn) == ["height", "left", "h0"] and set(drawn["h0"]) == {0, 1, 2}
    assert drawn["height"].mean() == pytest.approx(170, abs=4)


def test_score_matches_columns_by_name_or_else_by_position(run):
    model = ebm.RBM(list(PAIRS), 2)
    model.visible_bias = [1, 2, 3, 4]
    ebm.save(model, "m.ebm")
    rows = PAIRS.iloc[:9]
    rows[["d", "b", "a", "c"]].assign(note="x").to_csv("shuffled.csv")
    rows.to_csv("bare.csv", index=False, header=False)
    rows.add_suffix("2").to_csv("renamed.csv", index=False)
    rows.rename(columns=str.upper).iloc[:, ::-1].to_csv("capitals.csv", index=False)
    np.save("bare.npy", rows)
    expected = rows.to_numpy() @ [1, 2, 3, 4] - np.logaddexp(0, [1, 2, 3, 4]).sum()
    for file in (
        "shuffled.csv",
        "shuffled.csv --columns c,a,d,b",
        "bare.csv",
        "bare.npy",
        "capitals.csv",
        "renamed.csv --columns a2,b2,c2,d2",
    ):
        assert run(f"score m.ebm {file} -o rows.npy --json")["value"] == pytest.approx(expected.mean())
        assert np.load("rows.npy")[:, 0] == pytest.approx(expected)
    assert "none is named 'a'" in run("score m.ebm renamed.csv", 1).err


def test_score_of_a_uai_file(run):
    Path("net.uai").write_text("MARKOV\n2\n2 2\n1\n2 0 1\n4\n1 2 3 0\n")
    np.save("rows.npy", [[1, 0], [1, 1]])
    assert run("score net.uai --json")["value"] == pytest.approx(np.log(6))
    assert run("score net.uai --clamp 0=0 --beta 2 --json")["value"] == pytest.approx(np.log(5))
    assert "log Z      1.791759469" in run("score net.uai").out
    result = run("score net.uai rows.npy --json")
    assert (result["value"], result["n_forbidden_rows"]) == (None, 1)


def test_score_by_ais_gives_its_error_and_seed(run):
    case = random_case([ebm.Spin()] * 6, ring(6), seed=0)
    ebm.save(case.model(), "ring.ebm")
    result = run("score ring.ebm --method ais --seed 1 --json")
    assert (result["exact"], result["converged"], result["seed"]) == (False, True, 1)
    assert abs(result["value"] - case.log_partition()) < 5 * result["stderr"]
    assert "+-" in run("score ring.ebm --method ais").out


def test_samples_follow_the_model_in_every_format(run):
    case = random_case([ebm.Spin()] * 4, ring(4), seed=0, hidden=(3,))
    ebm.save(case.model(), "ring.ebm")
    line = "sample ring.ebm -n 5000 --n-chains 5000 --burn-in 50 --beta 0.7 --clamp 1=-1 --seed 0"
    result = run(f"{line} --hidden --json")
    assert_distributed(case, result["states"], beta=0.7, clamp={1: -1})
    assert result["energies"][0] == pytest.approx(case.energy(result["states"][0]))
    for name in ("s.npy", "s.npz", "s.tsv"):
        run(f"{line} -o {name}")
    for states in (np.load("s.npy"), np.load("s.npz")["values"], pd.read_csv("s.tsv", sep="\t")):
        assert np.array_equal(states, np.array(result["states"])[:, :3])


@given(st.lists(st.text("h01,= ", max_size=3) | st.integers(0, 2), min_size=1, max_size=6, unique=True))
def test_every_unit_has_a_name_that_clamps_it(labels):
    model = ebm.RBM(labels, 2)
    for label, name in zip(model.labels, unit_names(model), strict=True):
        assert parse_clamp(model, [f"{name}=1"]) == {label: 1}


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("train absent.csv", "absent.csv: No such file"),
        ("train pairs.csv -o pairs.csv", "would overwrite"),
        ("train pairs.csv -o link", "would overwrite"),
        ("train pairs.csv -o nowhere/m.ebm", "Cannot write nowhere/m.ebm"),
        ("train pairs.csv -o .", "folder"),
        ("train zero.csv", "zero.ebm exists"),
        ("train pairs.csv -o m.ebm --checkpoint m.ebm", "would overwrite"),
        ("train pairs.csv --checkpoint zero.ebm", "no run to resume"),
        ("train pairs.csv --hidden 0", "--model bm"),
        ("train pairs.csv --columns a,z", "none is named 'z'"),
        ("train pairs.csv --columns a,b,A", "twice"),
        ("train pairs.csv --units real", "must be one of"),
        ("train pairs.csv --units z=spin", "nothing is named 'z'"),
        ("train pairs.csv --units spin", "-1 or 1"),
        ("train pairs.csv --units binary --scale 0.5", "binary units take 0 to 1"),
        ("train pairs.csv --threshold 1 --scale 2", "not both"),
        ("train pairs.csv --scale 0", "above zero"),
        ("train pairs.csv --patience 2", "--validation"),
        ("train pairs.csv --sampler exact -k 2", "no chains"),
        ("train pairs.csv --device tpu", "tpu"),
        ("sample pairs.csv", "not a file that ebm saved"),
        ("sample zero.ebm -o s.txt", ".npy"),
        ("sample zero.ebm --clamp a", "NAME=VALUE"),
        ("sample zero.ebm --clamp a=nan", "not a number"),
        ("sample zero.ebm --clamp a=2", "0 or 1"),
        ("sample zero.ebm --clamp a=1 --clamp a=0", "twice"),
        ("score zero.ebm -o rows.csv", "data file"),
        ("score zero.ebm pairs.csv -o pairs.csv", "would overwrite"),
        ("score zero.ebm pairs.csv --columns a,b", "2 columns"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_no_file(run, line, words):
    Path("link").symlink_to("pairs.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    [message] = run(line, 1).err.splitlines()
    assert message.startswith("Error: ") and words in message
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_divergence_names_the_option_and_spares_an_earlier_model(run):
    err = run("train pairs.csv -o zero.ebm --learning-rate 1e6 --seed 0", 1).err
    assert "--learning-rate" in err and "zero-unfinished-1.ebm" in err
    assert not parameters("zero.ebm").any() and np.abs(parameters("zero-unfinished-1.ebm")).max() < 10


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
def test_ctrl_c_keeps_the_work_and_the_checkpoint_resumes(run):
    line = "train pairs.csv -o m.ebm --checkpoint run.ebm --seed 0 --epochs"
    run(f"{line} 2")
    code = (
        "import signal, ebm.io.saving.checkpoint as c, ebm.cli; c.DEFAULT_SECONDS = 0.1;"
        "signal.signal(signal.SIGINT, signal.default_int_handler); ebm.cli.main()"
    )
    first, arguments = Path("run.ebm").read_bytes(), [sys.executable, "-c", code, *line.split(), "100000000"]
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        while Path("run.ebm").read_bytes() == first and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        err = process.communicate()[1]
    assert process.returncode == 130, err
    assert "m-unfinished-1.ebm" in err and "resumes from run.ebm" in err
    assert not np.array_equal(parameters("m.ebm"), parameters("m-unfinished-1.ebm"))


@pytest.mark.parametrize(
    "line",
    [
        "train pairs.csv --epochs 2",
        "train pairs.csv --model dbn --epochs 2",
        "sample zero.ebm",
        "solve g.txt",
    ],
)
def test_a_plot_is_written_and_its_path_checked_first(run, line):
    Path("g.txt").write_text("3 2\n1 2 1\n2 3 1\n")
    assert "Cannot write" in run(f"{line} --plot nowhere/a.png", code=1).err
    assert not Path("pairs.ebm").exists()
    run(f"{line} --plot a.svg")
    label = {"train": "reconstruction error", "sample": "sample", "solve": "best objective"}[line.split()[0]]
    assert label in Path("a.svg").read_text()
