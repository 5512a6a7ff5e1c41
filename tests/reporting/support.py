"""A report as data, without the page, the drawn figures and the commands, which cost seconds."""

from pathlib import Path

from probing.cli import reports
from probing.reporting.report import assemble
from probing.reporting.table import Table


def assembled(base=None, root="outputs"):
    """Return the report on a folder. In place of each command, it has the missing runs' name."""
    analyses = reports.with_custom(())
    catalogue, left_out = reports.catalogue_of(Path(root), base and str(base), analyses)
    assert not left_out
    makers = dict.fromkeys(maker for analysis in analyses for maker in analysis.sections())
    return assemble(catalogue, makers, [], lambda missing: missing.what)


def by_heading(report):
    """Return the opening's sentences, each under its heading."""
    return {finding.heading: finding.text for finding in report.findings}


def values_of(report, name):
    """Return the rows of the CSV file of the report's table, or else figure, of that name."""
    parts = [part for part in report.parts() if part.name == name]
    return max(parts, key=lambda part: isinstance(part, Table)).values


def claims_of(report, model=None):
    """Return the claims that the opening is made from: of one model, or of all."""
    claims = [claim for section in report.sections for claim in section.claims]
    return [claim for claim in claims if model in (None, claim.model)]


def asked_runs(report):
    """Return the runs that the report's open questions ask for."""
    questions = [question for section in report.sections for question in section.questions]
    return [run for question in questions for run in question.runs]
