"""From texts to tokens. A text is never cut short."""

from collections.abc import Sequence

import numpy as np
import torch
from tokenizers import Tokenizer

from masksweep.core.errors import MasksweepError
from masksweep.models.batch import Batch
from masksweep.models.encoder import Items


class TextReader:
    def __init__(self, definition: str, limit: int | None) -> None:
        self.tokenizer, self._limit = Tokenizer.from_str(definition), limit
        # A saved tokenizer can carry both settings.
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()

    def encode(self, texts: Items) -> Batch:
        return pack_tokens(self.tokens(texts), texts, self._limit)

    def tokens(self, texts: Items) -> list[list[int]]:
        return [encoding.ids for encoding in self.tokenizer.encode_batch_fast(list(texts))]


def pack_tokens(tokens: Sequence[Sequence[int]], texts: Items, limit: int | None) -> Batch:
    lengths = np.array([len(ids) for ids in tokens])
    if not lengths.all():
        empty = texts[int(lengths.argmin())]
        raise MasksweepError(f"The text {empty!r} has no tokens. Remove it.")
    if limit and lengths.max() > limit:
        longest = str(texts[int(lengths.argmax())])
        raise MasksweepError(
            f"The text {longest[:60]!r}... has {lengths.max()} tokens, and "
            f"the model takes {limit}. Shorten it, or remove its row."
        )
    return Batch(torch.from_numpy(np.concatenate(tokens).astype(np.int64)), lengths)
