"""Run a command under Hydra, so that a user's mistake ends in one message and no traceback."""

import io
import os
import re
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from probing import registry
from probing.cli import sweeps
from probing.cli.composing import (
    CONF,
    CONFIG_ERRORS,
    build,
    help_page,
    model_options,
    name_launcher,
    register,
    typed,
    with_model_paths,
)
from probing.cli.config_errors import explain, refuse_shadowed_options
from probing.cli.process import tune_memory
from probing.cli.sweeps import JobState, SweepJob
from probing.errors import (
    Inapplicable,
    ProbingError,
    first_line,
    is_out_of_memory,
    least_memory_needed,
)
from probing.runs.settings import RunSettings
from probing.runs.sweep import Sweep
from probing.terminal import messages

Handler = Callable[[Any], Any]
"""Does a command's work. It takes the typed settings, and may return its finished `Run`."""

# A W&B agent writes --key=value. This matches those hyphens, but not the ones of Hydra's flags.
_AGENT_HYPHENS = r"^--(?!(cfg|config-(dir|name|path)|package|info)=)(?=[^=]+=)"
_EXIT_FAILED = 1
_EXIT_INTERRUPTED = 130
_USER_ERRORS = (ProbingError, OSError, *CONFIG_ERRORS)


class _SweepFailed(ProbingError):
    """A job of a sweep has failed, and has said why."""

    def __init__(self, message: str = "At least one job of the sweep failed; see above.") -> None:
        super().__init__(message)


def launch(name: str, handler: Handler | None = None) -> None:
    """Run a command: call `handler` with each job's typed settings, or else run its analysis."""
    config_name = registry.commands()[name].config_name
    handler = handler or analyse
    if os.environ.get("WANDB_SWEEP_ID"):
        sys.argv[1:] = [re.sub(_AGENT_HYPHENS, "", word) for word in sys.argv[1:]]
    arguments = sys.argv[1:] = with_model_paths(sys.argv[1:])

    queue: list[tuple[SweepJob, Any]] = []
    errors: list[Exception] = []

    @wraps(handler)
    def job(config: DictConfig) -> None:
        # Launchers pickle this function by value, so it must hold no more than these names.
        _run_job(handler, config, arguments, queue, errors)

    # With a flag such as --config-name, a user's config may build on any command's schema.
    register(None if any(word.startswith("-") for word in arguments) else config_name)
    own_help = [f"hydra/help={name}"] if name == "check" else []  # It shares train's config.
    if arguments in (["--help"], ["-h"]):
        print(help_page(CONF, config_name, own_help))
        return
    if "--help" in arguments or "-h" in arguments:
        sys.argv[1:1] = own_help
    if isinstance(sys.stdout, io.TextIOWrapper):  # A label may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    # Makes Hydra raise to us, instead of printing a traceback and exiting.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    # A scheduler's SIGTERM then ends the run as cleanly as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        try:
            under_hydra = hydra.main(str(CONF), config_name, version_base="1.3")(job)
            _run_command(under_hydra, queue)
            if errors:
                raise errors[0]
        finally:
            sweeps.print_finished_sweep()
    except KeyboardInterrupt:
        messages.print("Interrupted. Finished runs and stored activations are kept.")
        sys.exit(_EXIT_INTERRUPTED)
    except Exception as error:
        cause = _explain_user_error(error) or _explain_launcher_error(error)
        if cause is None:
            raise
        messages.print(f"Error: {cause}", style="red")
        sys.exit(_EXIT_FAILED)


def analyse(settings: RunSettings, loaders: Any = None) -> Any:
    """Run whichever analysis the settings ask for, and print its summary."""
    # Imported here, so that --help and typos are answered at once.
    from probing.pipeline import run
    from probing.reporting.summary import summarize
    from probing.reporting.writers.terminal import print_summary

    loaders = loaders or loaders_here()
    typed_words = None if loaders.sweep.has_many_jobs else sys.argv[1:]
    return run(settings, loaders, lambda done: print_summary(summarize(done), typed_words))


def loaders_here() -> Any:
    """Return the loaders for the job that Hydra is running now."""
    hydra_config = HydraConfig.get()
    in_sweep = hydra_config.mode == RunMode.MULTIRUN
    return _loaders(Path(hydra_config.runtime.output_dir) if in_sweep else None)


def _loaders(sweep_folder: Path | None) -> Any:
    from probing.analyses.analysis import Loaders

    return Loaders(build, sweep=Sweep(sweep_folder), options=model_options)


def _run_command(under_hydra: Callable[[], None], queue: Sequence[tuple[SweepJob, Any]]) -> None:
    """Let Hydra run the command's jobs, and then run those that were only queued."""
    has_failed = False
    try:
        under_hydra()
    except _SweepFailed:
        has_failed = True
    if queue:
        from probing.cli.local_sweep import run_queued

        states = run_queued(queue, _run_queued_job)
        has_failed |= any(state.state == "failed" for state in states)
    if has_failed:
        raise _SweepFailed


def _run_job(
    handler: Handler,
    config: DictConfig,
    arguments: Sequence[str],
    queue: list[tuple[SweepJob, Any]],
    errors: list[Exception],
) -> None:
    """Run one job, or add it to the queue if it can run beside others of its sweep.

    A lone job's error goes to `errors`, since Hydra would print a line of its own before ours.
    """
    hydra_config = HydraConfig.get()
    in_sweep = hydra_config.mode == RunMode.MULTIRUN
    tune_memory()

    def read_settings() -> Any:
        refuse_shadowed_options(CONF, hydra_config)
        name_launcher(config, hydra_config)
        settings = typed(config)
        if in_sweep:
            sweeps.join_sweep(settings, hydra_config, arguments)
        return settings

    if not in_sweep:
        try:
            handler(read_settings())
        except Exception as error:
            errors.append(error)
        return
    from probing.cli import local_sweep  # Here, so that a lone run starts sooner.

    job = SweepJob.running_now(hydra_config)
    if handler is analyse and local_sweep.is_launcher(hydra_config):
        with suppress(Exception):  # Bad settings fail again below, with their message.
            settings = read_settings()
            if local_sweep.takes(settings):
                queue.append((job, settings))
                return
    job.announce()
    if _attempt_in_sweep(job, lambda: handler(read_settings())).state == "failed":
        raise _SweepFailed  # Hydra goes on to the other jobs, and raises this at the end.


def _run_queued_job(job: SweepJob, settings: RunSettings) -> JobState:
    return _attempt_in_sweep(job, lambda: analyse(settings, _loaders(job.folder)))


def _attempt_in_sweep(job: SweepJob, work: Callable[[], Any]) -> JobState:
    """Run a job of a sweep, and record how it ended, for the table at the end."""
    job.write_state(JobState(job.name, "cut off"))
    state = attempt(job.name, work)
    job.write_state(state)
    return state


def attempt(name: str, job: Callable[[], Any], may_skip: bool = False) -> JobState:
    """Run one job of many, whose failure must not stop the others, and return how it ended.

    With `may_skip`, an analysis that does not suit its models counts as skipped, not as failed.
    """
    try:
        outcome = job()
    except Exception as error:
        if may_skip and isinstance(error, Inapplicable):
            messages.say(f"Skipped: {error}", style="yellow")
            return JobState(name, "skipped", str(error))
        cause = _explain_user_error(error)
        if cause is None:  # A fault of ours, or of the user's own code.
            traceback.print_exc()
            cause = f"{type(error).__name__}: {first_line(error)}"
        messages.print(f"Error: {cause}", style="red")
        return JobState(name, "failed", cause)
    if outcome is None:
        return JobState(name, "done")
    # Imported here, so that --help is quick.
    from probing.reporting.suggested_command import report_step
    from probing.reporting.summary import summarize

    state = "stored" if outcome.was_stored else "done"
    report_keys = dict(report_step(outcome.result).keys)
    return JobState(name, state, summarize(outcome).headline, report_keys)


def _explain_user_error(error: Exception) -> str | None:
    """Return the message for an error that the user can mend, or None for any other."""
    if isinstance(error, CONFIG_ERRORS):
        return explain(error)
    if is_out_of_memory(error):
        needed = least_memory_needed(error)
        need = f" The run needs at least {needed / 1e9:.3g} GB on that GPU." if needed else ""
        return (
            f"Memory ran out ({first_line(error)}).{need} Free some, or lower model.max_length; "
            "for a probe, lower recipe.batch_size; for fine-tuning, raise training.accumulate."
        )
    return str(error) if isinstance(error, _USER_ERRORS) else None


def _explain_launcher_error(error: Exception) -> str | None:
    """Return the message for a failure of Slurm or joblib, or None for any other error."""
    if isinstance(error, RuntimeError) and 'detect "srun"' in str(error):
        return "Slurm's srun is not on PATH. Start this on a login node, or use launcher=joblib."
    if type(error).__module__.startswith(("submitit", "joblib")):
        return (
            f"A job was refused or lost by its launcher: {str(error).strip()[:600]}\n"
            "Check hydra.launcher.*, such as its memory. The same command runs what is missing."
        )
    return None
