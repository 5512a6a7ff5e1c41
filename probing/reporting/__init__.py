"""From records to a report. Nothing here loads a model or imports torch."""
