"""The defaults under every suite. A protocol is a named set of them."""

import math
from typing import Any

DEFAULTS: dict[str, Any] = {
    "protocol": "elbo",
    "seeds": [0],
    "pruner": "magnitude",
    "priors": [],
    "methods": ["mean-field"],
    "baselines": [],
    "ood": [],
    "finetune": {"lr": 0.001, "weight_decay": 0.0, "keep": "best"},
}

FINETUNE_DECAY = 100
"""Fine-tuning's rate falls by this factor, unless `finetune.final_lr` is set."""

PROTOCOLS: dict[str, dict[str, Any]] = {
    "elbo": {
        "fit": {
            "optimizer": "adam",
            "lr": 0.001,
            "scale_lr": 0.01,
            "final_lr": 0.0,
            "keep": "last",
            "batch_norm": "per-draw",
        },
    },
    "paper": {
        "fit": {
            "kl": "tensor-mean",
            "start": "random",
            "init_std": round(math.log1p(math.exp(-3)), 8),
            "validation_samples": 30,
            "validation_average": "logits",
        },
        "evaluate": {"average": "logits"},
    },
}
