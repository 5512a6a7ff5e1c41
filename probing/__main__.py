"""python -m probing: list the commands."""

import sys

COMMANDS = {
    "train": "train a probe on a frozen encoder, and score it",
    "check": "show what a run would read and cost, without training",
    "similarity": "compare two models layer by layer, by RSA and CKA",
    "locate": "find the blocks that carry a tuned model's new behaviour",
    "intervene": "test whether a model uses a property: erase it, or steer by it",
    "finetune": "fine-tune a model on MNLI, SQuAD or parsing, or score one",
    "study": "run all the analyses on a base model and its tuned versions, and report",
    "report": "write tables, figures and a page from finished runs",
    "dashboard": "save a W&B workspace for the runs",
    "convert": "write a corpus file as jiant's edge JSONL",
    "cache": "list and prune the feature store",
}


def main() -> None:
    for name, purpose in COMMANDS.items():
        print(f"python -m probing.{name:<11} {purpose}")
    print("\nEach takes key=value overrides, and has --help.")
    if set(sys.argv[1:]) - {"-h", "--help"}:
        sys.exit("Error: a command follows a dot, as in: python -m probing.train")


if __name__ == "__main__":
    main()
