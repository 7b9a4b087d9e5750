import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import prune

from spinbench import DataInfo, PruneStep
from spinbench.bayes.layout import prunable_weights
from spinbench_plugins.models.convolutional import Resnet20
from spinbench_plugins.pruners import Magnitude


def masks(weights, sparsity, kept=None):
    kept = kept or {name: torch.ones_like(w, dtype=torch.bool) for name, w in weights.items()}
    return Magnitude().masks(PruneStep(nn.Identity(), weights, kept, sparsity, lambda: iter(())))


@pytest.mark.parametrize(("sparsity", "pruned"), [(0.5, 5), (0.0, 0)])
def test_equal_weights_are_pruned_exactly_and_in_order(sparsity, pruned):
    assert masks({"w": torch.ones(10)}, sparsity)["w"].tolist() == [i >= pruned for i in range(10)]


def test_the_count_is_exact_beyond_the_integers_of_float32():
    count = 2**24 + 6
    assert (~masks({"w": torch.ones(count)}, 0.5)["w"]).sum().item() == count // 2


def test_resnet20_at_80_percent_has_the_papers_counts():
    model = Resnet20().build(DataInfo("classification", (3, 32, 32), 10))
    kept = torch.cat([mask.flatten() for mask in masks(prunable_weights(model), 0.8).values()])
    assert ((~kept).sum(), kept.sum()) == (214_669, 53_667)


def test_agreement_with_torch():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Linear(50, 7))
    theirs = copy.deepcopy(model)
    pairs = [(theirs[0], "weight"), (theirs[2], "weight")]
    prune.global_unstructured(pairs, prune.L1Unstructured, amount=0.37)
    expected = {f"{i}.weight": theirs[i].weight_mask.bool() for i in (0, 2)}
    torch.testing.assert_close(masks(prunable_weights(model), 0.37), expected)


@given(st.lists(st.floats(0, 0.99), min_size=2, max_size=5), st.integers(0, 99))
def test_masks_nest_whatever_the_weights_do_between_steps(levels, seed):
    generator, kept = torch.Generator().manual_seed(seed), torch.ones(50, dtype=torch.bool)
    for level in sorted(levels):
        weights = torch.randint(-2, 3, (50,), generator=generator).float()
        later = masks({"w": weights}, level, {"w": kept})["w"]
        assert not (later & ~kept).any()
        assert (~later).sum() == round(50 * level)
        kept = later
