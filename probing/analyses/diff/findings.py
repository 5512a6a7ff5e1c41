"""The sentences in which the terminal and a report say what a diff has found."""

from dataclasses import asdict

from probing.analyses.diff.result import DiffResult, RankedToken
from probing.analyses.diff.settings import DiffSettings
from probing.data.text_reader import NAMED_TEXTS
from probing.metrics.forgetting import NEGLIGIBLE_BITS, LossChange
from probing.reporting.answer_parts import DATA_PLACEHOLDER
from probing.reporting.conditions import flattened
from probing.reporting.content import listed, percent
from probing.runs.overrides import command_line
from probing.runs.result import NO_FINDING
from probing.runs.tuned_setup import TABLE_IN_MEMORY, pair_arguments

_KEYS_FOR_REPAIR = ("text", "plain_text", "data.encoding")
"""What the repair must be told too, to read the same texts."""
_KEYS_OF_THE_FILE = ("task.", "data.split")

_TOKENS_NAMED = 5
LEAST_STABILITY = 0.5
_NOTABLE_MASS = 0.001


def findings(result: DiffResult, model: str) -> list[tuple[str, str]]:
    """Return each sentence about `model`, with the name of the report's table that supports it."""
    if result.is_generated:
        return [(NO_FINDING, "")]
    if not result.has_changed:
        scope = "the tokens that they share" if _describe_mass(result) else "every token"
        text = f"No change: on {result.subject}, {model} and its base agree on {scope}."
        return [(" ".join([text, *_describe_mass(result)]), "diff")]
    sentences = [
        (_describe_tokens(result, model), "diff_tokens"),
        (" ".join([_describe_forgetting(result, model), *_describe_mass(result)]), "diff"),
        (_describe_pairs(result), "diff_minimal_pairs"),
    ]
    task = (_describe_task(result, model), "diff_divergence")
    # A chat model was tuned for its replies, so they come before general text.
    sentences = [task, *sentences] if result.roles else [*sentences, task]
    return [(text, evidence) for text, evidence in sentences if text]


def shown_token(token: str) -> str:
    """Return a token in quotes, so that its spaces show."""
    return repr(token)


def shown_bits(change: LossChange) -> str:
    """Return a change in bits per token, with its interval if it has one."""
    text = f"{change.change:+.2f}"
    if change.interval:
        text += f", 95% interval {change.interval[0]:+.2f} to {change.interval[1]:+.2f}"
    return text.replace("-", "−")


def repair_arguments(result: DiffResult) -> dict[str, object] | None:
    """Return the keys for `probing.repair`, or None if there is no forgetting that it can take."""
    config = result.config
    if result.is_generated or not result.forgetting.has_risen:
        return None
    # A named text only stands in for the task, and serves a repair only if it shows a gain.
    shows_gain = result.task_loss is not None and result.task_loss.has_fallen
    is_poor_stand_in = config.data.test in NAMED_TEXTS and not shows_gain
    has_data = config.data.test not in (None, TABLE_IN_MEMORY) and not is_poor_stand_in
    keys: dict[str, object] = {"data.test": str(config.data.test) if has_data else DATA_PLACEHOLDER}
    defaults = dict(flattened(asdict(DiffSettings(base=".", tuned="."))))
    for key, value in flattened(asdict(config)):
        is_passed_on = key in _KEYS_FOR_REPAIR or (has_data and key.startswith(_KEYS_OF_THE_FILE))
        if is_passed_on and value != defaults[key]:
            keys[key] = value
    return pair_arguments(result, keys)


def repair_advice(result: DiffResult) -> str | None:
    """Return the sentence that gives the repair command, if the diff has found forgetting."""
    arguments = repair_arguments(result)
    if arguments is None:
        return None
    return (
        "To look for a checkpoint that keeps the gain and forgets less, run this on held-out data "
        f"of the task:\n  {command_line('repair', arguments)}"
    )


def _describe_tokens(result: DiffResult, model: str) -> str:
    """Name the most boosted and suppressed tokens, and say if the texts are too few for that."""

    def named(tokens: list[RankedToken]) -> str:
        return listed([shown_token(entry.token) for entry in tokens[:_TOKENS_NAMED]])

    clauses = []
    if result.boosted:
        clauses.append(f"most boosts {named(result.boosted)}")
    if result.suppressed:
        clauses.append(f"most suppresses {named(result.suppressed)}")
    if not clauses:
        return f"On {result.subject}, {model} boosts and suppresses no token in particular."
    text = f"On {result.subject}, {model} {', and '.join(clauses)}."
    if result.stability is not None and result.stability < LEAST_STABILITY:
        text += (
            f" That list is unsteady: two halves of the texts agree on {result.stability:.0%} of "
            "its top tokens."
        )
    return text


def _describe_forgetting(result: DiffResult, model: str) -> str:
    """Say whether the tuned model is worse on general text, as far as the texts show it."""
    change = result.forgetting
    figures = (
        f"its loss on {result.subject} goes from {change.base_bits:.2f} to "
        f"{change.tuned_bits:.2f} bits per token ({shown_bits(change)})"
    )
    if change.has_risen:
        return f"{model} has forgotten some general text: {figures}."
    if change.has_fallen:
        return f"{model} has become better at general text: {figures}."
    is_ruled_out = change.interval is not None and change.interval[1] < NEGLIGIBLE_BITS
    if is_ruled_out:
        return f"{model} has not forgotten general text: {figures}."
    return f"These texts show no clear forgetting in {model}: {figures}."


def _describe_mass(result: DiffResult) -> list[str]:
    """Return a sentence if the tokens that are left out have much more probability than before."""
    vocabulary = result.vocabulary
    if abs(vocabulary.tuned_mass_left_out - vocabulary.base_mass_left_out) < _NOTABLE_MASS:
        return []
    return [
        f"That leaves out the {vocabulary.tuned_mass_left_out:.1%} of its probability that goes to "
        f"tokens outside the shared vocabulary (the base: {vocabulary.base_mass_left_out:.1%})."
    ]


def _describe_pairs(result: DiffResult) -> str:
    """Say what became of the accuracy on all minimal pairs together."""
    if result.pairs_corpus != "blimp" or not result.minimal_pairs:
        return ""
    overall = result.minimal_pairs[0]
    low, high = overall.interval or (-1, 1)
    verb = "falls" if high < 0 else "rises" if low > 0 else "shows no clear change,"
    return (
        f"Its accuracy on {overall.pairs:,} minimal pairs of grammar {verb} from "
        f"{percent(overall.base)}% to {percent(overall.tuned)}% "
        f"(95% interval {percent(low, signed=True)} to {percent(high, signed=True)} points)."
    )


def _describe_task(result: DiffResult, model: str) -> str:
    """Give the loss on the task's data and, for conversations, the divergence of each role."""
    sentences = []
    if result.task_loss:
        change = result.task_loss
        scope = "the replies of " if result.roles and result.config.task.tokens == "reply" else ""
        sentences.append(
            f"On {scope}{result.task_data}, the loss goes from {change.base_bits:.2f} bits per "
            f"token for the base to {change.tuned_bits:.2f} for {model} ({shown_bits(change)})."
        )
    by_role = [
        f"{result.roles[role].kl_bits:.2f} on the {role}'s"
        for role in ("assistant", "user", "system", "template")
        if role in result.roles and result.roles[role].tokens
    ]
    if by_role:
        sentences.append(
            f"Its KL divergence from the base, in bits per token, is {listed(by_role)} tokens."
        )
    along_reply = [item for item in result.reply_positions.items() if item[1].tokens]
    if len(along_reply) > 1:
        (first_range, first), (last_range, last) = along_reply[0], along_reply[-1]
        sentences.append(
            f"Along a reply, it goes from {first.kl_bits:.2f} at token {first_range} to "
            f"{last.kl_bits:.2f} at tokens {last_range}."
        )
    return " ".join(sentences)
