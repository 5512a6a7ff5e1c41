"""Test whether a model uses a property, by erasure, steering or silencing neurons."""

from probing.analyses.registration import Command, Registration

REGISTRATION = Registration(
    analysis="probing.analyses.intervene.analysis.Intervening",
    command=Command(
        "intervene",
        "test whether a model uses a property: erase it, or steer by it",
        settings="probing.analyses.intervene.settings.InterveneSettings",
        has_module=True,
    ),
    example="data=sample data.limit=20 behaviour.head=embedding layer=1",
)
