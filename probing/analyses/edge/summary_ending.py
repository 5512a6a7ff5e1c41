"""What an edge probe's run adds to the answer and to the headline that every probe has."""

from collections import Counter
from collections.abc import Iterator

from probing.analyses.edge import flagging_summary
from probing.analyses.edge.optional_results import ATTEMPTS, Case, Transfer
from probing.analyses.edge.result import EdgeResult
from probing.analyses.edge.summary_scores import Selectivity
from probing.errors import numbered
from probing.metrics.units import Quantity
from probing.reporting.content import listed
from probing.reporting.split_scores import headline_of

GAIN = Quantity("gain", "bits per prediction")


def further_answers(result: EdgeResult, selectivity: Selectivity) -> Iterator[str]:
    """Yield a sentence for each further evaluation that the run was asked for."""
    if result.threshold:
        yield flagging_summary.threshold_sentence(result, "the probe")
    if result.mdl:
        yield (
            f"With this probe, the training labels take {result.mdl.codelength_bits:,.0f} bits to "
            f"send, a compression of {result.mdl.compression:.2f} times."
        )
    if result.conditional:
        gain = GAIN.change(result.conditional.gain_bits, result.conditional.gain_interval)
        yield f"Over {given_layer(result)} alone, it gains {gain}."
    if selectivity:
        quantity = Quantity.of(result.plain_measure)
        gaps = selectivity[result.position_of(result.best_layer or result.first_layer)]
        gap = quantity.change(gaps[result.split], None)
        yield f"Its selectivity is {gap}: the {quantity.title} on the real labels minus this one."
    for transfer in result.transfer or ():
        if transfer.is_best_on_dev:
            yield from _describe_transfer(result, transfer.reported)


def headline(result: EdgeResult) -> str:
    """Return one line with the scores that the run was made for."""
    if result.transfer_models:
        return _transfer_headline(result)
    extras = []
    if result.layers:
        extras.append(f"best at layer {result.best_layer}")
    if result.mdl:
        extras.append(f"compression {result.mdl.compression:.2f} times")
    if result.conditional:
        extras.append(f"gain {GAIN.amount(result.conditional.gain_bits)}")
    return headline_of(result, *extras)


def given_layer(result: EdgeResult) -> str:
    """Return what a sentence calls the layer that `probe.given` names."""
    given = result.config.probe.given
    return "the word embeddings" if given == "lexical" else f"layer {given}"


def _describe_transfer(result: EdgeResult, transfer: Transfer) -> Iterator[str]:
    """Say how the chosen probe does on another file or model, and what became of the property."""
    quantity, name = Quantity.of(result.headline), result.headline.name
    if transfer.model_number is None:
        score = quantity.estimate(transfer.metrics.get(name), transfer.intervals.get(name))
        yield f"On {transfer.name}, its {quantity.title} is {score}."
        return
    other = (result.transfer_models or [])[transfer.model_number].options.label
    yield f"On {other}, the same probe scores {_attempts(result, transfer)}."
    if result.is_generated:  # Generated text supports no conclusion about a model.
        return
    transfers = result.on_model(transfer.model_number)
    clauses = []
    for case in Case:
        in_case = [each for each in transfers if each.case is case]
        layers = [each.layer for each in in_case if each.layer is not None]
        if in_case:
            clauses.append(f"{case} at {numbered('layer', layers)}" if layers else f"{case}")
    yield f"There, the information is {listed(clauses)}."


def _attempts(result: EdgeResult, transfer: Transfer) -> str:
    """List a probe's scores on another model, one for each way in which it was tried."""
    quantity = Quantity.of(result.headline)
    return listed(
        [
            f"{quantity.amount(attempt.metrics.get(result.headline.name))} {ATTEMPTS[name]}"
            for name, attempt in (transfer.attempts or {}).items()
        ]
    )


def _transfer_headline(result: EdgeResult) -> str:
    """Return one line with the chosen probe's scores on the other models."""
    clauses = []
    for number, other in enumerate(result.transfer_models or ()):
        transfers = result.on_model(number)
        chosen = next(transfer.reported for transfer in transfers if transfer.is_best_on_dev)
        clause = (
            f"{result.split} {result.headline.title} on {other.options.label}: "
            f"{_attempts(result, chosen)}"
        )
        if not result.is_generated:
            cases = Counter(str(transfer.case) for transfer in transfers)
            clause += f" (layers: {', '.join(f'{count} {case}' for case, count in cases.items())})"
        clauses.append(clause)
    return result.marked("; ".join(clauses))
