"""What to do next if no analysis has more urgent advice: settle an open question, or probe more."""

from collections.abc import Iterator, Mapping, Sequence

from probing.reporting.answer import NEXT
from probing.reporting.answer_parts import Advice, Urgency
from probing.reporting.catalogue import Catalogue, ShownModel
from probing.reporting.content import Finding
from probing.reporting.properties import property_title
from probing.runs.overrides import command_line

_TASKS_TO_SUGGEST = ("pos", "entities", "sentiment")


def general_advice(catalogue: Catalogue, questions: Mapping[str, Sequence[str]]) -> list[Advice]:
    """Return advice that suits any report. `questions` has the commands that would answer each."""
    advice = [_settle(question, commands) for question, commands in questions.items() if commands]
    return [*advice, *_probe_another_task(catalogue)]


def answer_on_a_copy(catalogue: Catalogue) -> list[Finding]:
    """Return the whole opening if the tuned model is only the base under another name."""
    for run in catalogue.runs:
        base, *others = run.result.models
        for other in others:
            if other.key == base.key and other.options.path != base.options.path:
                name = other.options.label
                fact = (
                    f"{name} has learned and lost nothing: 100% of its weights equal those of "
                    f"{base.options.label}."
                )
                advice = (
                    f"Check that {other.options.path} is the checkpoint that your training saved, "
                    "and that the training changed any weights."
                )
                return [Finding("No change", fact, "models"), Finding(NEXT, advice)]
    return []


def _settle(question: str, commands: Sequence[str]) -> Advice:
    """Return the advice to run the commands that answer an open question."""
    subject = question.partition(". ")[0].removesuffix(".")
    text = f"To find out {subject[0].lower()}{subject[1:]}, run"
    if len(commands) > 1:
        text += f" the {len(commands)} commands that the report lists for this, starting with"
    return Advice("", f"{text}:", Urgency.OPEN_QUESTION, commands[0])


def _probe_another_task(catalogue: Catalogue) -> Iterator[Advice]:
    """Yield the advice to study a task that no run has, if a study can load the models."""

    def can_be_studied(model: ShownModel) -> bool:
        options = model.options
        has_files = catalogue.can_be_run(model) and not options.is_in_memory
        return has_files and not (options.features or options.template or options.is_edited)

    probed = {run.result.task_name for run in catalogue.runs}
    task = next((task for task in _TASKS_TO_SUGGEST if task not in probed), None)
    if task is None or not can_be_studied(catalogue.base):
        return
    arguments: dict[str, object] = {"base": catalogue.base.as_argument}
    last_models = [model for model in catalogue.others if catalogue.is_last(model.key)]
    tuned = next(filter(can_be_studied, last_models), None)
    if tuned:
        arguments["tuned"] = tuned.as_argument
    name = (tuned or catalogue.base).name
    text = f"To also test what {name} knows about {property_title(task)}, run:"
    command = command_line("study", arguments | {"tasks": [task]})
    yield Advice(name, text, Urgency.EXPLORE, command)
