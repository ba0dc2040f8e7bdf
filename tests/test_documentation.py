"""The demo, the worked examples and the manual's code blocks all run."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parent.parent


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.fixture
def example(data_folder, monkeypatch):
    def run(script, file):
        monkeypatch.setattr(sys, "argv", [script, str(data_folder / "tutorials" / file)])
        return runpy.run_path(str(ROOT / "docs/examples" / script))

    return run


def test_the_demo(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["sktorch_tab", "--device", "cpu", "--plots", "plots"])
    runpy.run_module("sktorch_tab", run_name="__main__")
    accuracies = re.findall(r"accuracy ([\d.]+)", capsys.readouterr().out)
    assert len(accuracies) == 2
    assert min(map(float, accuracies)) > 0.93
    assert len(list(Path("plots").glob("*.png"))) == 6


def test_match_outcomes(example, capsys):
    result = example("match_outcomes.py", "league_of_legends_data_large.csv")
    assert result["training_loss"] == pytest.approx(0.6903, abs=1e-4)
    assert result["module_loss"] == pytest.approx(0.6903, abs=1e-4)
    assert result["accuracy"] == pytest.approx(0.545, abs=0.006)
    assert "agrees: True" in capsys.readouterr().out


def test_ranked_games(example):
    accuracies = example("ranked_games.py", "high_diamond_ranked_10min.csv")["accuracies"]
    assert list(accuracies.values()) == pytest.approx([0.73] * 3, abs=0.015)


def test_german_credit(example):
    result = example("german_credit.py", "german.data-numeric")
    assert list(result["accuracies"].values()) == pytest.approx([0.77] * 2, abs=0.015)
    assert result["difference"] < 1e-4


def test_scorecard(example):
    result = example("scorecard.py", "german.data")
    points = result["points"]
    assert result["aucs"]["Scorecard"] > result["aucs"]["Free"] - 0.005 > 0.75
    assert points.loc[result["lowers_risk"], "Free"].min() < 0
    assert points.loc[result["lowers_risk"], "Scorecard"].min() == 0


def test_loan_approval(example):
    accuracies = example("loan_approval.py", "loan_prediction_train.csv")["accuracies"]
    assert list(accuracies.values()) == pytest.approx([0.80] * 3, abs=0.02)


def test_admissions(example):
    result = example("admissions.py", "binary.csv")
    assert result["accuracy"] == pytest.approx(0.70, abs=0.03)
    assert len(result["history"]) == 500


def _code_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page",
    [p for p in [*ROOT.glob("README.md"), *sorted(ROOT.glob("docs/*.md"))] if _code_blocks(p)],
    ids=lambda p: p.name,
)
def test_code_blocks(page, monkeypatch):
    """A page's blocks run in order, as one script. One that starts processes runs alone."""
    if page.name == "neighbours.md":
        monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        for package in ("mapie", "mlflow", "optuna", "shap", "skrub"):
            pytest.importorskip(package)
    blocks = _code_blocks(page)
    exec("\n".join(block for block in blocks if "__main__" not in block), {})
    for block in (block for block in blocks if "__main__" in block):
        Path("script.py").write_text(block, "utf-8")
        subprocess.run([sys.executable, "script.py"], check=True)
