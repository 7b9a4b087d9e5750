import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from sklearn.metrics import davies_bouldin_score
from torch import nn

import spinbench
from spinbench.analysis import robustness
from spinbench.analysis.landscape import filter_normalized
from spinbench.analysis.study import Effort, exhibits_of, open_studies
from spinbench.data.batches import DeviceSplit
from spinbench.data.splits import limited
from spinbench.store.folder import RunFolder
from spinbench.training.prediction import Predictor
from spinbench_plugins.tasks.digits import Digits
from spinbench_plugins.tasks.prior_sample import PriorSample
from support.files import write_cityscapes
from support.programs import browser_page
from support.suites import stages, write_plugin, write_suite

ODD_LABEL = r"=_$\frac$ <b>"
THIRD_PARTY = """
    class Wide(spinbench.Prior):
        def log_prob(self, w, state):
            return -w.abs() / 2 - 1.3863
"""
SPIN = ("--only", "label=spin@0.6")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    home = tmp_path_factory.mktemp("finished")
    spin = '{ name = "spin", grid = { sparsity = [0.3, 0.6, "max"] } }'
    suite = write_suite(
        home / "suite.toml",
        plugins=write_plugin(THIRD_PARTY, home / "mine.py"),
        seeds="[0, 1, 2]",
        priors=f'["gaussian", {spin}, {{ name = "wide", label = {json.dumps(ODD_LABEL)} }}]',
        baselines='["dense", { name = "sparse", sparsity = 0.6 }, "ensemble", "mc-dropout"]',
    )
    return home, spinbench.run(suite, home / "out", device="cpu", progress=False)


@pytest.fixture
def rows(finished):
    shutil.copytree(finished[0], ".", dirs_exist_ok=True)
    return finished[1].query("seed == 0").set_index("label")


def analyze(cli, kind, *arguments):
    """The numbers of each figure, by the figure's name."""
    before, plugins = stages(), ["--plugins", "mine.py"] * Path("mine.py").exists()
    lines = cli("analyze", kind, "out", "--out", "figures", *plugins, *arguments).out.splitlines()
    assert stages() == before
    numbers = []
    for picture in map(Path, lines):
        assert np.asarray(Image.open(picture).convert("L")).std() > 5
        assert picture.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
        numbers.append(pd.read_csv(picture.with_suffix(".csv")))
    return numbers


def test_sparsity_curves_are_the_results_over_seeds(cli, rows, finished):
    (curve,) = analyze(cli, "sparsity")
    assert set(curve.series) == {"spin", "sparse", "dense"}
    for label, chosen in (
        ("spin@0.3", "sparsity == 0.3 and not is_maximum"),
        ("spin@max", "is_maximum"),
    ):
        (point,) = curve.query(f"series == 'spin' and {chosen}").itertuples()
        seeds = finished[1].set_index("label").loc[label]
        assert (point.nll, point.sparsity) == pytest.approx(
            (seeds.nll.mean(), seeds.sparsity.mean())
        )
        assert point.nll_margin == pytest.approx(4.302653 * seeds.nll.sem())


def test_reliability_bins_add_up_to_each_rows_ece(cli, rows):
    bins, histograms = analyze(cli, "calibration")
    assert set(bins.label) == {*rows.index} - {ODD_LABEL} | {f"'{ODD_LABEL}"}
    for (label, prediction), own in bins.groupby(["label", "prediction"]):
        ece = np.average((own.accuracy - own.confidence).abs(), weights=own.rows)
        column = "ece" if prediction == "as fitted" else "ece_scaled"
        assert ece == pytest.approx(rows.loc[label.lstrip("'"), column], abs=1e-6)
    assert histograms.groupby(["label", "data"]).share.sum().to_numpy() == pytest.approx(1)


def test_layer_sparsities_add_up_to_the_global_one(cli, rows):
    layers, weights = analyze(cli, "layers")
    for label in ("spin@0.3", "spin@0.6", "sparse@0.6"):
        own = layers[layers.label == label]
        total = np.average(own.sparsity, weights=own.weights)
        assert total == pytest.approx(rows.sparsity[label], abs=1 / own.weights.sum())
    first = spinbench.load("out", prior="gaussian", seed=0).posterior().std[: 64 * 16].mean()
    assert layers[layers.label == "gaussian"].mean_std.iloc[0] == pytest.approx(first.item())
    pruned = weights.query("label == 'spin@0.6' and weights == 'pruned'").groupby("quantity")
    assert pruned["count"].sum().tolist() == [round(0.6 * 72 * 16)] * 2


def test_layers_show_the_spread_of_hmc_samples(cli):
    cli.run(
        write_suite(
            methods='[{ name = "hmc", max_tree_depth = 1, doublings = 0 }]',
            model='{ name = "mlp", hidden = [2] }',
        ),
        "--limit",
        "40",
    )
    (layers,) = analyze(cli, "layers")
    spread = spinbench.load("out").points.flatten(0, 1)[:, :128].std(0).mean()
    assert layers.mean_std[0] == pytest.approx(spread.item(), rel=1e-3)


@pytest.mark.parametrize(
    "model",
    [
        '{ name = "vit", layers = 2, width = 12 }',
        '{ name = "timm", architecture = "test_vit" }',
    ],
)
def test_layers_tell_qkv_from_projection(cli, model):
    resize = "{ resize = 160 }" if "timm" in model else None
    cli.run(write_suite(model=model, inputs=resize, ood="[]"), "--limit", "4", "--epochs", "1")
    _, attention = analyze(cli, "layers")
    qkv, projection = attention.set_index("role").weights[["QKV", "projection"]]
    assert qkv == 3 * projection


def test_a_landscapes_centre_is_the_models_nll(cli, rows):
    effort = ("--size", "9999", "--samples", "4", "--planes", "2", "--grid", "3")
    surface, _ = analyze(cli, "landscape", *SPIN, *effort)
    centres = surface.query("x == 0 and y == 0").nll
    expected = np.repeat(rows.nll[["sparse@0.6", "spin@0.6"]], 2)
    assert centres.to_numpy() == pytest.approx(expected.to_numpy(), rel=1e-6)
    assert surface.nll.nunique() == 2 * 17


def test_directions_have_each_filters_norm():
    layers = [nn.Conv2d(3, 4, 3), nn.ConvTranspose2d(3, 4, 3)]
    weights = [(layer, layer.weight.data) for layer in layers]
    for axis, direction, (_, weight) in zip(
        (0, 1), filter_normalized(weights, 0), weights, strict=True
    ):
        norms = [each.movedim(axis, 0).flatten(1).norm(dim=1) for each in (direction, weight)]
        torch.testing.assert_close(*norms)


def test_a_perturbation_of_size_0_changes_nothing_and_none_leaves_its_bound(cli, rows):
    (table,) = analyze(cli, "robustness", "--only", "label=spin@0.6", "--only", "label=ensemble")
    for clean in table[table["size"] == 0].itertuples():
        expected = rows.loc[clean.label]
        assert clean.largest_change == 0
        assert (clean.accuracy, clean.nll) == pytest.approx(
            (expected.accuracy, expected.nll), rel=1e-5
        )
    attacks = table[table.perturbation.isin(["FGSM", "PGD"])]
    assert 0.02 in set(attacks["size"])
    assert attacks.largest_change.to_numpy() == pytest.approx(attacks["size"].to_numpy(), abs=1e-6)
    assert all(
        own.nll.is_monotonic_increasing for _, own in attacks.groupby(["label", "perturbation"])
    )


def test_attacks_on_a_linear_model_follow_the_mean_gradient_of_its_draws():
    slopes = torch.tensor([[1.0, -3.0, 0.2, -0.2], [-0.5, 4.0, 0.2, -0.2]])
    draws = [lambda x, w=w: (x.flatten(1) @ w)[:, None] * torch.tensor([0, 1e-3]) for w in slopes]
    attacker = Predictor(nn.Identity(), lambda: draws, 0, 8)
    image = torch.tensor([0.5, 0.5, 0.98, 0.5]).view(1, 1, 2, 2)
    for attack in (robustness.fgsm, robustness.pgd):
        moved = attack(attacker, image, torch.tensor([0]), 0.05)
        assert moved.flatten().tolist() == pytest.approx([0.55, 0.55, 1.0, 0.45])


def test_a_quarter_turn():
    images = torch.rand(2, 3, 6, 6)
    torch.testing.assert_close(robustness.rotated(images, 90), images.rot90(1, (2, 3)))


def test_the_embeddings_index_is_that_of_the_last_hidden_layer(cli, rows, monkeypatch):
    # UMAP takes far longer to compile than to run on so few rows.
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    (points,) = analyze(cli, "embedding", "--only", "method=dense,ensemble", "--size", "24")
    test = limited(Digits().load("test", None), 24)
    dense = spinbench.load("out", method="dense", seed=0)
    dense.model[-1] = nn.Identity()
    expected = davies_bouldin_score(dense(torch.from_numpy(test.inputs)).detach(), test.targets)
    assert set(points.label) == {"dense"}
    assert torch.get_num_threads() == 1
    assert points.davies_bouldin_features[0] == pytest.approx(expected, rel=1e-4)
    drawn = davies_bouldin_score(points[["x", "y"]], points["class"])
    assert points.davies_bouldin[0] == pytest.approx(drawn, rel=1e-4)


def test_segmentation_pictures_are_the_scored_predictions(cli):
    write_cityscapes("data/cityscapes")
    plugins = write_plugin("""
        class Pixelwise(spinbench.Model):
            def build(self, data):
                return torch.nn.Conv2d(3, data.outputs, 1)
    """)
    suite = write_suite(
        plugins=plugins,
        task='"cityscapes"',
        model='"pixelwise"',
        dense="{ epochs = 9, lr = 0.5, final_lr = 0.5 }",
    )
    (row,) = cli.run(suite, "--data", "data")
    (images,) = analyze(cli, "segmentation", "--data", "data")
    pooled = np.average(images.pixel_accuracy, weights=images.labelled)
    assert 0 < pooled == pytest.approx(row["pixel_accuracy"])

    write_cityscapes("data/cityscapes", ids=(7, 7, 8, 23, 26, 33))
    arguments = ("--data", "data", "--plugins", "mine.py")
    assert "not the data" in cli("analyze", "segmentation", "out", *arguments, status=2).err


def test_overpruning_counts_the_rows_units_and_draws_the_true_function(cli):
    priors = '[{ name = "gaussian", std = 5.0 }]'
    fit = "{ epochs = 6, lr = 0.1, final_lr = 0.1, scale_lr = 0.1 }"
    (row,) = cli.run(write_suite(task='"prior-sample"', model='"mlp"', priors=priors, fit=fit))
    shares, units, bands = analyze(cli, "overpruning")
    assert units.active.mean() == pytest.approx(row["active_share"])
    assert 0 < row["active_share"] < 1
    assert shares.share.tolist() == pytest.approx([row["active_share"]])
    assert ((units.input_std / 5 - 1).abs() > 0.2).tolist() == units.active.tolist()

    slopes, offsets, heights, bias = np.split(PriorSample().generating_weights(), [50, 100, 150])
    truth = np.tanh(np.outer(bands.x, slopes) + offsets) @ heights + bias
    assert bands.true.to_numpy() == pytest.approx(truth, abs=1e-3)
    assert (bands.total_std**2 - bands.function_std**2).to_numpy() == pytest.approx(9, rel=1e-4)


@pytest.mark.parametrize(
    ("arguments", "need"),
    [
        (["segmentation", "out"], "needs a segmentation task"),
        (["sparsity", "out", "--only", "prior=gaussian"], "needs entries that prune"),
        (["layers", "out", "--only", "method=dense"], "posterior over weights"),
        (["overpruning", "out", *SPIN], "zero-mean Gaussian"),
        (["calibration", "out"], "--plugins"),
        (["calibration"], "needs a run folder"),
        (["layers", "out", "--only", "prior=spun"], "Did you mean 'spin'"),
    ],
)
def test_an_analysis_says_what_it_needs(cli, rows, arguments, need):
    assert need in cli("analyze", *arguments, status=2).err


def test_a_missing_extra_is_named(cli, rows, monkeypatch):
    monkeypatch.setattr("spinbench.analysis.embedding.find_spec", lambda _: None)
    assert "pip install umap-learn" in cli("analyze", "embedding", "out", status=2).err


def test_the_report_is_one_page_that_needs_nothing_else(cli, rows):
    cli("report", "out", "--plugins", "mine.py", "--out", "alone/page.html")
    assert [path.name for path in Path("alone").iterdir()] == ["page.html"]
    with browser_page(Path("alone/page.html").resolve(), width=375) as page:
        widths = page.locator("img").evaluate_all("all => all.map(image => image.naturalWidth)")
        assert len(widths) == 8
        assert min(widths) > 0
        captions = page.locator("figcaption").all_text_contents()
        assert len({caption for caption in captions if len(caption) > 80}) == 8
        assert page.get_by_text("The KL weight is 1.").is_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        assert page.get_by_text("Segmentation is left out").is_visible()
        page.get_by_role("button", name="nll").first.click()
        names = page.locator("tbody th").all_text_contents()
    assert any(name.startswith(ODD_LABEL) for name in names)
    means = pd.DataFrame(cli.rows()).groupby("label").nll.mean()
    assert means[names[0].partition(" [")[0].rstrip(" *~")] == pytest.approx(means.min(), abs=1e-4)


def figures(kind, only=None):
    (study,) = open_studies(RunFolder(Path("out")), only or {}, Effort(8), None, [], "cpu")
    return list(exhibits_of(kind, study))


def test_an_entry_looks_the_same_in_every_figure_and_unlike_the_others(rows):
    def looks(kind, only):
        lines = figures(kind, only)[0].figure.axes[0].lines
        return {line.get_label(): (line.get_color(), line.get_marker()) for line in lines}

    everything, some = looks("curves", None), looks("layers", {"prior": "spin"})
    assert len(some) == 3
    assert some.items() <= everything.items()
    assert len({colour for colour, _ in everything.values()}) == len(everything)


def test_figures_name_flagged_entries_and_analyse_a_sampler_and_chosen_layers(cli):
    priors = """[
        { name = "gaussian", label = "last", fit = { layers = ["4"] } },
        { name = "gaussian", label = "chains", method = { name = "sghmc", chains = 2 } },
        { name = "gaussian", label = "dead", fit = { init_std = 100.0 } },
    ]"""
    cli.run(write_suite(priors=priors), "--limit", "300")
    (layers,) = figures("layers")
    spread = {(row["label"], row["layer"]): bool(row["mean_std"]) for row in layers.numbers}
    assert [key for key, has_spread in spread.items() if not has_spread] == [("last", "1")]
    for exhibit in (layers, figures("curves")[0], figures("calibration")[0]):
        assert "chance-level (dead)" in " ".join(exhibit.figure.get_suptitle().split())
        flagged = {row["label"] for row in exhibit.numbers if "chance-level" in row["flags"]}
        assert flagged == {"dead"}
    assert len(figures("overpruning")) == 2
    analyze(cli, "landscape", "--only", "label=last", "--grid", "3", "--planes", "1")


def test_no_float64_is_sent_to_the_device(rows, monkeypatch):
    """MPS has none."""
    sent, original = set(), DeviceSplit.__init__

    def watched(self, split, device):
        sent.update((split.inputs.dtype.name, split.targets.dtype.name))
        original(self, split, device)

    monkeypatch.setattr(DeviceSplit, "__init__", watched)
    for kind in ("calibration", "robustness"):
        figures(kind, {"label": "dense"})
    assert "float32" in sent
    assert "float64" not in sent
