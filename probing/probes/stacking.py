"""Run a batch through several edge probes at once, as batched matrix products."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from probing.data.batches import SpanBatch
from probing.probes.edge import EdgeNetwork
from probing.probes.heads import LinearHead, MLPHead
from probing.probes.pooling import AttentionPooler, MeanPooler

# A user's own module may hold state, or use operations that cannot be batched.
_BATCHABLE = (MLPHead, LinearHead, AttentionPooler, MeanPooler)


class _Body(nn.Module):
    def __init__(self, probe: EdgeNetwork) -> None:
        super().__init__()
        self.probe = probe

    def forward(self, vectors: Tensor, mean: Tensor, spans: Sequence[SpanBatch]) -> Tensor:
        return self.probe.classify(vectors, mean, spans)


def can_stack(probes: Sequence[EdgeNetwork], spans: Sequence[SpanBatch]) -> bool:
    """Only built-in parts of one shape can."""
    first = probes[0]
    return (
        len(probes) > 1
        and all(type(part) in _BATCHABLE for part in (first.head, *first.poolers))
        and len({probe.projections[0].in_features for probe in probes}) == 1
        and all(len(span.parts) == 1 for span in spans)
    )


def stacked_logits(
    probes: Sequence[EdgeNetwork], layers: Mapping[int, Tensor], spans: Sequence[SpanBatch]
) -> Tensor:
    """[P, N, K]. Each probe keeps its own weights, and all get the masks that one alone would."""
    body, own = _Body(probes[0]), [dict(probe.named_parameters()) for probe in probes]
    names = [name for name in own[0] if not name.startswith("view.")]
    state = {f"probe.{name}": torch.stack([of[name] for of in own]) for name in names}
    state["probe.logit_offset"] = torch.stack([probe.logit_offset for probe in probes])
    vectors = torch.stack([probe.view(layers) for probe in probes])
    means = torch.stack([probe.view(probe.means()) for probe in probes])

    def logits(state: dict[str, Tensor], vectors: Tensor, mean: Tensor) -> Tensor:
        return functional_call(body, state, (vectors, mean, spans))

    return vmap(logits, randomness="same")(state, vectors, means)
