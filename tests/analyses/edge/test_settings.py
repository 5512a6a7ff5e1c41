"""Settings that cannot go together are refused, with the key to change."""

import pytest

from probing.cli.composing import compose_settings
from probing.errors import ProbingError

NUMBERS = "task=custom task.objective=regression"
VECTOR_FILE = "task=custom model.features=a.npy data.train=a.csv head=ridge"


@pytest.mark.parametrize(
    ("overrides", "named"),
    [
        ("task=tree_distance mdl=voita", "MDL"),
        ("task=tree_distance control=random_labels", "control=random_labels"),
        ("task=tree_distance recipe=jiant", "recipe=jiant"),
        ("task=tree_distance head=mlp", "head or pooler"),
        ("task=tree_distance pooler=attention", "head or pooler"),
        ("task=tree_distance probe.dropout=0.5", "probe.dropout"),
        ("task=tree_distance probe.projection=8", "probe.projection"),
        ("task=tree_depth probe=top probe.given=0", "probe.given"),
        ("task=tree_depth transfer.models=other", "transfer.models"),
        ("task=pos recipe=hewitt", "recipe=hewitt"),
        ("task=pos probe=mix probe.given=0", "probe=layerwise"),
        ("task=pos head=ridge probe=mix", "probe=mix"),
        ("task=pos head=ridge pooler=attention", "pooler"),
        ("task=pos head=ridge probe.normalize=true", "probe.normalize"),
        ("task=pos probe=top probe.given=0 mdl=voita", "probe.given"),
        ("task=pos mdl=voita transfer.models=other", "transfer.models"),
        (f"{NUMBERS} head=logistic", "head=ridge"),
        (f"{NUMBERS} mdl=voita", "MDL"),
        (f"{NUMBERS} probe=top probe.given=0", "probe.given"),
        (f"{VECTOR_FILE} mdl=voita data.folds=2", "data.folds"),
        (f"{VECTOR_FILE} data.test=b.csv", "task.columns.split"),
        (f"{VECTOR_FILE} control=random_encoder", "model.features"),
        (f"{VECTOR_FILE} probe.given=lexical", "probe.given=lexical"),
    ],
)
def test_a_conflict_names_its_key(overrides, named):
    with pytest.raises(ProbingError, match=named):
        compose_settings("config", overrides.split())
