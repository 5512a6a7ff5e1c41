"""Speed, as ratios to baselines that are timed beside it. Run them on an idle machine."""
