defaults:
  - default
  - _self_

template: |
  python -m probing.cache                                  lists the stored features by model
  python -m probing.cache prune=true                       prunes to the default budget
  python -m probing.cache prune=true cache.budget_gb=10    prunes to 10 GB; 0 empties the store
  python -m probing.cache remove=KEY                       removes one row of the list

  The least recently used files go first. Files that a running job reads are never removed.
  PROBING_CACHE names the store's folder.
