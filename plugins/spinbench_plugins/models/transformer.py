"""A Hugging Face text encoder under a new head."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from spinbench import DataInfo, InputError, Model

Half = Callable[[Any, Tensor], Tensor]
_POOLINGS = {"pooling_mode_mean_tokens": "mean", "pooling_mode_cls_token": "cls"}


class Transformer(Model):
    """A Hugging Face text encoder, by name or from a folder, under a new linear head.

    The encoder is frozen by default. No code of a repository's own is ever run.
    """

    version = "1"
    names_files = True

    repository: str = "sentence-transformers/all-MiniLM-L6-v2"
    pooling: Literal["mean", "cls"] | None = None
    max_tokens: PositiveInt | None = None

    @property
    def is_pretrained(self) -> bool:
        return True

    def recipe(self, protocol: str) -> Mapping[str, Any]:
        adam = {"optimizer": "adam", "lr": 0.01, "final_lr": 0.0, "batch_size": 32}
        head = {"layers": ["head"], "freeze": True, **adam}
        return {
            "dense": {**head, "epochs": 30, "weight_decay": 0.001, "keep": "last"},
            "fit": {**head, "epochs": 60, "scale_lr": 0.05, "start": "dense"},
        }

    def build(self, data: DataInfo) -> nn.Module:
        from transformers import AutoModel

        if not data.is_text:
            raise InputError('"transformer" reads text. Choose a task such as "text".')
        files = _files_of(self.repository)
        if (pooling := self.pooling or files.pooling) not in _POOLINGS.values():
            raise InputError(
                f"'{self.repository}' pools its tokens by {pooling}, which is not supported. "
                'Set pooling = "mean" or "cls".'
            )
        with _reading(self.repository):
            encoder = AutoModel.from_config(files.config, trust_remote_code=False)
        return TextNetwork(encoder.float(), pooling == "mean", data.outputs)

    def initialize(self, model: nn.Module, data: DataInfo) -> None:
        from transformers import AutoModel

        with _reading(self.repository):
            trained, found = AutoModel.from_pretrained(
                _located(self.repository), trust_remote_code=False, output_loading_info=True
            )
        encoder = model.get_submodule("encoder")
        if missing := sorted({*found["missing_keys"]} & encoder.state_dict().keys()):
            raise InputError(f"'{self.repository}' has no weights for {missing[0]}. Save it again.")
        encoder.load_state_dict(trained.state_dict(), strict=False)

    def tokenize(self, texts: Sequence[str]) -> tuple[Sequence[Sequence[int]], int]:
        files = _files_of(self.repository)
        limit = min(files.limit, self.max_tokens or files.limit)
        ids, longer = (
            files.tokenizer(list(texts), truncation=True, max_length=most)["input_ids"]
            for most in (limit, limit + 1)
        )
        return ids, sum(len(row) > limit for row in longer)


class TextNetwork(nn.Module):
    """Token ids, filled up with -1, to outputs. The head sees numbers of mean square 1."""

    def __init__(self, encoder: Any, averages: bool, outputs: int) -> None:
        super().__init__()
        if getattr(encoder, "pooler", None) is not None:
            encoder.pooler = None
        self.encoder, self.averages = encoder.eval(), averages
        self.head = nn.Linear(encoder.config.hidden_size, outputs)

    def train(self, mode: bool = True) -> Self:
        """The encoder's dropout stays off. It would be noise in what is meant to be frozen."""
        super().train(mode)
        self.encoder.eval()
        return self

    def forward(self, ids: Tensor) -> Tensor:
        return self.classified(self.pooled(ids))

    def classified(self, pooled: Tensor) -> Tensor:
        outputs: Tensor = self.head(pooled)
        return outputs

    def pooled(self, ids: Tensor) -> Tensor:
        ids = ids[:, : _longest(ids)]
        is_token, padding = ids >= 0, self.encoder.config.pad_token_id or 0
        found = self.encoder(input_ids=ids.where(is_token, padding), attention_mask=is_token.long())
        states = found.last_hidden_state
        pooled = (states * is_token[..., None]).sum(1) if self.averages else states[:, 0]
        return F.normalize(pooled) * math.sqrt(pooled.shape[1])

    def cut_before(self, varying: set[nn.Module]) -> tuple[Half, Half] | None:
        """Before the head, or else before the first block that varies."""
        if varying.isdisjoint(self.encoder.modules()):
            return TextNetwork.pooled, TextNetwork.classified
        path, blocks = next(m for m in self.named_modules() if isinstance(m[1], nn.ModuleList))
        first = min(n for n, block in enumerate(blocks) if not varying.isdisjoint(block.modules()))
        if not first or varying - {self.head, *blocks.modules()}:
            return None
        return partial(_states_before, path, first), partial(_outputs_from, path, first)


def _longest(ids: Tensor) -> int:
    return max(1, int((ids >= 0).sum(1).max()))


def _states_before(path: str, first: int, network: TextNetwork, ids: Tensor) -> Tensor:
    """What block `first` reads. A last channel says which positions hold a token."""
    seen: list[Any] = []
    with (
        _with_blocks(network, path, slice(first)) as blocks,
        blocks[-1].register_forward_hook(lambda _, __, outputs: seen.append(outputs)),
    ):
        network.pooled(ids)
    hidden = seen[0] if isinstance(seen[0], Tensor) else seen[0][0]
    hidden = F.pad(hidden, (0, 0, 0, ids.shape[1] - hidden.shape[1]))
    return torch.cat([hidden, (ids >= 0)[..., None]], 2)


def _outputs_from(path: str, first: int, network: TextNetwork, states: Tensor) -> Tensor:
    """The encoder's own code runs, on stand-in tokens and without its earlier blocks."""
    ids = states[..., -1].long() - 1
    hidden = states[:, : _longest(ids), :-1]
    with (
        _with_blocks(network, path, slice(first, None)) as blocks,
        blocks[0].register_forward_pre_hook(lambda _, args: (hidden, *args[1:])),
    ):
        return network.forward(ids)


@contextmanager
def _with_blocks(network: TextNetwork, path: str, kept: slice) -> Iterator[Any]:
    blocks: Any = network.get_submodule(path)
    network.set_submodule(path, blocks[kept])
    try:
        yield blocks[kept]
    finally:
        network.set_submodule(path, blocks)


class _Files(NamedTuple):
    """All that a repository says, beside its weights."""

    config: Any
    tokenizer: Any
    pooling: str
    limit: int


def _files_of(repository: str) -> _Files:
    return _read_files(_located(repository))


@cache
def _read_files(repository: str) -> _Files:
    from huggingface_hub import snapshot_download
    from transformers import AutoConfig, AutoTokenizer

    with _reading(repository):
        folder = Path(repository)
        if not folder.is_dir():
            folder = Path(
                snapshot_download(repository, allow_patterns=["*.json", "*.txt", "*.model"])
            )
        config = AutoConfig.from_pretrained(folder, trust_remote_code=False)
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        # Where sentence-transformers keeps them.
        pooling = _settings_in(folder / "1_Pooling/config.json")
        sentences = _settings_in(folder / "sentence_bert_config.json")
    if config.is_encoder_decoder:
        raise InputError(f"'{repository}' is an encoder with a decoder. Choose a plain encoder.")
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"'{repository}' has no tokenizer. Save it there too.")
    modes = [_POOLINGS.get(k, k) for k, on in pooling.items() if on is True and "pooling_mode" in k]
    limit = sentences.get("max_seq_length") or tokenizer.model_max_length
    # RoBERTa and its kin keep two positions for padding.
    positions = getattr(config, "max_position_embeddings", limit)
    mode = pooling.get("pooling_mode") or " and ".join(modes) or "mean"
    return _Files(config, tokenizer, mode, limit if limit <= positions else positions - 2)


def _settings_in(file: Path) -> dict[str, Any]:
    return dict(json.loads(file.read_bytes())) if file.is_file() else {}


def _located(repository: str) -> str:
    folder = Path(repository).expanduser()
    return str(folder.resolve()) if folder.is_dir() else repository


@contextmanager
def _reading(repository: str) -> Iterator[None]:
    """Without transformers' own progress bars and reports, and with one error for every failure."""
    from transformers.utils import logging

    logging.disable_progress_bar()
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    except Exception as error:
        if "trust_remote_code" in str(error):
            raise InputError(
                f"'{repository}' needs code of its own, which is never run. Choose another."
            ) from error
        reason = str(error).strip().partition("\n")[0][:120]
        raise InputError(
            f"cannot read '{repository}' ({reason}). Check model.repository and the connection, "
            "or name a folder that save_pretrained wrote."
        ) from error
    finally:
        logging.set_verbosity(verbosity)
