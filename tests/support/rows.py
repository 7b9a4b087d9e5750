from spinbench.reporting.rows import Row


def made_up_rows(label="gaussian", values=(0.1, 0.2, 0.3), names=("nll",), metrics=None, **fields):
    """A row for each value, which every metric in `names` takes. None is a failed seed."""
    common = {"suite": "s", "benchmark": "b", "task": "t", "model": "m", "protocol": "elbo"}
    common |= {"method": "mean-field", "prior": "p", "label": label, **fields}
    return [
        Row(**common, seed=seed, status="diverged in fit")
        if value is None
        else Row(**common, seed=seed, metrics=dict.fromkeys(names, float(value)) | (metrics or {}))
        for seed, value in enumerate(values)
    ]
