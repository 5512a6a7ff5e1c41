"""Decide when a watched training counts as forgetting, and say so in words.

Of twenty looks, one would pass a test by chance. So a loss must also be large, and it raises the
alarm only when two looks in a row show it.
"""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from probing.analyses.monitor.result import Look, MonitorResult, ProbeScores
from probing.reporting.answer_parts import DATA_PLACEHOLDER
from probing.reporting.content import percent
from probing.runs.overrides import command_line

ALARM_BITS = 0.1
"""This many more bits per token raise the perplexity by 7%."""
ALARM_PROBE_DROP = 0.02
_SAVED_MODELS = ("*config.json", "checkpoint-*/*config.json")

Symptom = Callable[[Look], bool]


def is_alarming(looks: Sequence[Look]) -> bool:
    """Tell whether the last two looks show the same large loss."""
    symptoms: list[Symptom] = [_forgets_text]
    symptoms += [partial(_forgets_task, task) for task in real_tasks(looks[-1])]
    return len(looks) > 1 and any(shows(looks[-2]) and shows(looks[-1]) for shows in symptoms)


def first_alarm(looks: Sequence[Look]) -> int | None:
    """Return the step at which the alarm was first raised, if it was."""
    alarming = (look.step for end, look in enumerate(looks, 1) if is_alarming(looks[:end]))
    return next(alarming, None)


def all_findings(result: MonitorResult, name: str) -> list[str]:
    """Return all sentences on the named training: what it forgot, what changed, and what to do."""
    return [*forgetting_findings(result, name), *change_findings(result, name), *advice(result)]


def forgetting_findings(result: MonitorResult, name: str) -> list[str]:
    """Return sentences on when the named training began to forget, and how much."""
    looks = result.looks
    last = looks[-1]
    if len(looks) == 1:
        return [f"The record of {name} ends at step {last.step:,}, before any training was seen."]
    findings = [_text_finding(looks, name)] if last.forgetting else []
    findings += [_task_finding(looks, name, task) for task in real_tasks(last)]

    alarm_step = first_alarm(looks)
    if alarm_step is not None and not forgets(last):
        findings.append(f"The loss that raised the alarm at step {alarm_step:,} has since receded.")
    return findings


def change_findings(result: MonitorResult, name: str) -> list[str]:
    """Return sentences on what the training gained, and on which layer it changed most."""
    last = result.looks[-1]
    findings = []
    if last.task_loss and len(result.looks) > 1:
        findings.append(
            f"On your held-out data, the loss of {name} went from {last.task_loss.base_bits:.2f} "
            f"to {last.task_loss.tuned_bits:.2f} bits per token."
        )
    by_cka = [(cka, layer) for layer, cka in enumerate(last.cka) if cka is not None]
    if by_cka and round(min(by_cka)[0], 3) < 1:
        cka, layer = min(by_cka)
        findings.append(
            f"Layer {layer} of {name} changed most: its CKA with the base is {cka:.3f}."
        )
    return findings


def advice(result: MonitorResult) -> list[str]:
    """Return what to do about any forgetting."""
    last = result.looks[-1]
    if not forgets(last):
        return []
    if last.task_loss and last.task_loss.has_risen:
        return [
            "The model has got worse on your held-out data too, so a repair would have no gain to "
            "keep. Lower the learning rate, or stop earlier."
        ]
    return [
        "To forget less, lower the learning rate, stop earlier, or mix in general text. To mend "
        f"the saved model, run: {command_line('repair', repair_arguments(result))}"
    ]


def repair_arguments(result: MonitorResult) -> dict[str, object]:
    """Return the keys of `probing.repair`, with a word in capitals for what the record lacks."""
    config = result.config
    folder = Path(config.tuned.path)
    has_model = any(any(folder.glob(pattern)) for pattern in _SAVED_MODELS)
    arguments: dict[str, object] = {
        "base": config.model.full_name if result.looks[0].step == 0 else "BASE_FOLDER",
        "tuned": config.tuned.path if has_model else "TUNED_FOLDER",
        "data.test": config.held_out_file or DATA_PLACEHOLDER,
    }
    if config.text and result.looks[-1].forgetting:
        arguments["text"] = config.text
    return arguments


def onset_of_forgetting(looks: Sequence[Look]) -> str | None:
    """Say when the model began to forget general text, if the last look shows that it has."""
    return _onset(looks, _forgets_text) if _forgets_text(looks[-1]) else None


def worst_probe(look: Look, task: str) -> ProbeScores:
    """Return the task's probe that has lost most. One whose loss is certain comes first."""
    probes = [probe for probe in look.probes if probe.task == task]
    return min(probes, key=lambda probe: (not has_dropped(probe), probe.change))


def forgets(look: Look) -> bool:
    """Tell whether a look shows forgetting, of general text or of a probed task."""
    return _forgets_text(look) or any(_forgets_task(task, look) for task in real_tasks(look))


def _forgets_text(look: Look) -> bool:
    """Tell whether the loss on general text has risen by much, and beyond chance."""
    loss = look.forgetting
    return loss is not None and loss.has_risen and loss.change >= ALARM_BITS


def _forgets_task(task: str, look: Look) -> bool:
    """Tell whether a refitted probe of the task has lost much at some layer."""
    return any(has_dropped(probe) for probe in look.probes if probe.task == task)


def has_dropped(probe: ProbeScores) -> bool:
    """Tell whether a refitted probe has lost much, and beyond chance."""
    is_certain = probe.interval is not None and probe.interval[1] < 0
    return is_certain and probe.change <= -ALARM_PROBE_DROP


def real_tasks(look: Look) -> list[str]:
    """Return the probed tasks, except those on the generated sample, which support no finding."""
    return list(dict.fromkeys(probe.task for probe in look.probes if not probe.is_generated))


def _onset(looks: Sequence[Look], shows: Symptom) -> str:
    """Say between which looks the symptom that the last one shows came to stay."""
    clean = max((number for number, look in enumerate(looks) if not shows(look)), default=0)
    before, after = looks[clean].step, looks[clean + 1].step
    return (
        f"at step {after:,}" if after == before + 1 else f"between steps {before:,} and {after:,}"
    )


def _text_finding(looks: Sequence[Look], name: str) -> str:
    """Return the sentence on general text."""
    last = looks[-1]
    loss = last.forgetting
    assert loss is not None
    change = f"{loss.change:+z.2f}"
    if loss.interval:
        change += f", 95% interval {loss.interval[0]:+z.2f} to {loss.interval[1]:+z.2f}"
    change = change.replace("-", "−")
    figures = f"from {loss.base_bits:.2f} to {loss.tuned_bits:.2f} bits per token ({change})"
    if _forgets_text(last):
        return (
            f"The model in {name} began to forget general text {_onset(looks, _forgets_text)}. "
            f"By step {last.step:,}, its loss there had risen {figures}."
        )
    if loss.has_risen:
        verdict = "has forgotten a little general text"
    elif loss.interval is None or loss.interval[1] >= ALARM_BITS:
        verdict = "was seen on too little general text to rule out forgetting"
    else:
        verdict = "has not forgotten general text"
    return f"The model in {name} {verdict}: by step {last.step:,}, its loss went {figures}."


def _task_finding(looks: Sequence[Look], name: str, task: str) -> str:
    """Return the sentence on one task, for the layer at which its refitted probe lost most."""
    last = looks[-1]
    worst = worst_probe(last, task)
    scores = f"from {percent(worst.base)}% to {percent(worst.refitted)}%"
    if has_dropped(worst):
        onset = _onset(looks, partial(_forgets_task, task))
        return (
            f"The model in {name} began to lose information about {task} {onset}. By step "
            f"{last.step:,}, a refitted probe's {worst.metric} at layer {worst.layer} had fallen "
            f"{scores}."
        )
    return (
        f"The model in {name} shows no clear loss of information about {task} by step "
        f"{last.step:,}. A refitted probe's {worst.metric} does worst at layer {worst.layer}, "
        f"where it goes {scores}."
    )
