"""Compare the two models on general text: what is boosted and suppressed, and what is forgotten."""

from dataclasses import dataclass

import torch
from torch import Tensor

from probing.analyses.diff.models import ModelPair
from probing.analyses.diff.positions import Positions, Totals, compare_batch
from probing.analyses.diff.ranking import TokenCounts
from probing.analyses.diff.settings import RankingOptions
from probing.data.splits import Split
from probing.data.units import note_few_texts
from probing.errors import ProbingError
from probing.models.conversations import ROLES_READ
from probing.models.heads.language import EncodedWindow, WindowBatch, predicting_roles
from probing.terminal import Notes


@dataclass(frozen=True)
class GeneralComparison:
    """All that is kept of a pass over the general text."""

    counts: TokenCounts
    totals: Totals


def compare_on_general_text(
    models: ModelPair, texts: Split, options: RankingOptions, notes: Notes
) -> GeneralComparison:
    """Run both models once over the texts."""
    windows = _encode(models, texts, notes)
    scored_texts = {window.index for window in windows}
    note_few_texts([texts.unit_of[index] for index in scored_texts], "the text has", notes)
    device = models.tuned.runner.device
    # Only the start of a text is counted, and that lies in its first window.
    first_windows = {window.index: window for window in reversed(windows)}

    def process(batch: WindowBatch) -> tuple[list[Positions], TokenCounts]:
        batch_counts = TokenCounts(models.shared_tokens, options, device)
        marks: list[tuple[bool, int]] = []
        for window in batch.examples:
            counted = options.positions if first_windows[window.index] is window else 0
            half = texts.unit_of[window.index] % 2
            marks += [(number < counted, half) for number in range(len(window.positions))]
        is_counted, halves = torch.tensor(marks, device=device).unbind(dim=1)  # [N]

        def count(chunk: slice, base: Tensor, tuned: Tensor) -> None:
            rows = is_counted[chunk].bool()
            if rows.all():
                batch_counts.count(base, tuned, halves[chunk])
            elif rows.any():
                batch_counts.count(base[rows], tuned[rows], halves[chunk][rows])

        return compare_batch(models, batch, count), batch_counts

    counts = TokenCounts(models.shared_tokens, options, device)
    totals = Totals(texts.unit_of)
    title = "Comparing the models on general text"
    for indices, (by_window, batch_counts) in models.map_batches(process, windows, title):
        counts.add(batch_counts)
        for index, positions in zip(indices, by_window, strict=True):
            totals.add(windows[index].index, positions)
    return GeneralComparison(counts, totals)


def _encode(models: ModelPair, texts: Split, notes: Notes) -> list[EncodedWindow]:
    """Encode the texts, without the predictions on which the base cannot be judged."""
    encoded = models.head.encode(texts.examples, notes)
    if encoded[0].roles:
        windows = predicting_roles(encoded, ROLES_READ["all"])
    else:
        windows = [window for window in encoded if not models.has_added_token(window)]
        left_out = len(encoded) - len(windows)
        message = f"{left_out:,} general texts hold a token that the base lacks, and are left out."
        notes.add("texts_with_added_tokens", message, left_out)
    if not any(min(window.target_ids) < models.shared_tokens for window in windows):
        raise ProbingError(
            "Every general text holds a token that the base lacks. Give other texts as text=, or "
            "read them with the base's tokenizer: model.tokenizer=BASE."
        )
    return windows
