"""What every run has: settings, a name, a typed result, and a folder."""
