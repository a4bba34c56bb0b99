"""Spelling what TFLite lacks with core operators that it has. What no rule fits is left for the writer to refuse."""
