"""python -m probing.cache: list and prune the feature store."""

from collections import defaultdict
from datetime import datetime

from probing import environment
from probing.cli.launch import launch
from probing.cli.schema import CacheSettings
from probing.errors import ProbingError
from probing.store.store import FeatureStore, ShardFile, readable_size
from probing.terminal import print_table, results


def _cache(settings: CacheSettings) -> None:
    store = FeatureStore(environment.cache_dir(), settings.cache.budget_gb)
    if settings.remove is not None:
        known = {shard.encoder for shard in store.shards()}
        chosen = {key for key in known if settings.remove == _shown(key)}
        if not chosen:
            raise ProbingError(f"remove={settings.remove} is no key that `probing.cache` lists.")
        results.print(f"Freed {readable_size(store.prune(0, chosen))}.")
    if settings.prune:
        store.remove_leftovers()
        results.print(f"Freed {readable_size(store.prune(store.budget()))}.")
    _list(store)


def _list(store: FeatureStore) -> None:
    by_encoder = defaultdict(list)
    for shard in reversed(store.shards()):
        by_encoder[shard.encoder].append(shard)
    if by_encoder:
        held = {path.parent.parent.name for path in store.in_use()}
        rows = [
            [
                _shown(key),
                store.name_of(key),
                _layers(shards),
                readable_size(sum(shard.size for shard in shards)),
                "in use" if key in held else f"{datetime.fromtimestamp(shards[0].last_used):%F}",
            ]
            for key, shards in by_encoder.items()
        ]
        print_table(["key", "model", "layers", "size", "last used"], rows)
    size, budget = readable_size(store.size()), readable_size(store.budget())
    results.print(f"{store.root} holds {size}; the budget is {budget}.")


def _shown(key: str) -> str:
    """With a letter first, or Hydra would read 1234e567 as a number."""
    return f"k{key[:8]}"


def _layers(shards: list[ShardFile]) -> str:
    names = {shard.layer for shard in shards}
    numbers = sorted(int(name) for name in names if name.isdecimal())
    unbroken = len(numbers) > 2 and numbers[-1] - numbers[0] == len(numbers) - 1
    shown = [f"{numbers[0]}-{numbers[-1]}"] if unbroken else list(map(str, numbers))
    return ", ".join(shown + [name for name in names if not name.isdecimal()])


def main() -> None:
    launch("cache", _cache)


if __name__ == "__main__":
    main()
