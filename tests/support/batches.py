import torch

from spinbench.contracts.settings import AugmentSettings, FitSettings
from spinbench.data.batches import DeviceSplit, TrainingBatches
from spinbench.data.splits import info_of


def training_batches(split, augment=None, device="cpu", info=None, **settings):
    data, augment = DeviceSplit(split, torch.device(device)), AugmentSettings(**augment or {})
    return TrainingBatches(data, info or info_of(split), FitSettings(**settings), augment)
