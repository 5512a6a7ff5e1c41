"""The manual's links resolve, and the commands of its reference pages are accepted or run."""

import re
import shutil

import pytest

from tests.support.manual import (
    GUIDES,
    PAGES,
    ROOT,
    SMALL,
    compose_first_job,
    made_small,
    provide_tuned,
    save_readers_files,
    steps_of,
)

COMMANDS = {
    step.code: step
    for page in PAGES
    for step in steps_of(page)
    if page not in GUIDES and step.probing_words and step.code.startswith("python -m")
}
# Studies, sweeps, MDL, and whatever needs the reader's own values or runs.
ONLY_COMPOSED = re.compile(r"probing.(study|report)| -m task| -m other|multirun=|mdl|remove=|text=")


@pytest.fixture(scope="module")
def readers_files(tmp_path_factory):
    return save_readers_files(tmp_path_factory.mktemp("reader"))


@pytest.mark.parametrize("step", COMMANDS.values(), ids=COMMANDS)
@pytest.mark.slow
def test_a_command_of_a_reference_page(step, command, readers_files):
    name, *overrides = step.probing_words
    if "--config-dir" in overrides:
        pytest.skip("it needs the reader's own folder")
    if name not in SMALL or ONLY_COMPOSED.search(step.code):
        assert compose_first_job(name, overrides)
        return
    shutil.copytree(readers_files, ".", dirs_exist_ok=True)
    provide_tuned(step)
    overrides = [word.replace("layer=7", "layer=1") for word in overrides]
    done = command(name, *made_small(name, overrides))
    assert done.code == 0, done.err


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_and_make_targets_exist(page):
    text = page.read_text()
    for path, _, anchor in (x.partition("#") for x in re.findall(r"\]\((?!http)([^)]+)\)", text)):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x.lower()).replace(" ", "-") for x in titles]
    code = re.findall(r"```.*?```|`[^`]+`|^ {4}[^\n]+", text, re.MULTILINE | re.DOTALL)
    for target in re.findall(r"(?:`|^ *)make ([a-z-]+)", "\n".join(code), re.MULTILINE):
        assert f"\n{target}:" in (ROOT / "Makefile").read_text()
