"""`python -m probing NAME ...` runs a command. Without a name, it lists the commands."""

import importlib
import sys

from probing import registry


def main() -> None:
    """Run the command that the first argument names, or list the commands."""
    commands = registry.commands()
    name = sys.argv[1] if len(sys.argv) > 1 else "--help"
    if name not in commands:
        _list_commands()
        if name not in ("-h", "--help"):
            sys.exit(f"Error: {name} is not a command. Choose one of those above.")
        return
    del sys.argv[1]
    if commands[name].has_module:
        importlib.import_module(f"probing.{name}").main()
    else:
        from probing.cli.launch import launch  # Here, so that the list does not wait for Hydra.

        launch(name)


def _list_commands() -> None:
    for command in registry.commands().values():
        print(f"{command.invocation:<29} {command.purpose}")
    print("\nEach takes key=value overrides, and has --help.")


if __name__ == "__main__":
    main()
