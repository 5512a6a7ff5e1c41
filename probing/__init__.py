"""What a transformer encoder knows, and what fine-tuning changed.

The commands, their config keys and the stored formats are the public interface.
Submodules are internal, except for the names that docs/extending.md lists.
"""

__version__ = "0.1.0"
