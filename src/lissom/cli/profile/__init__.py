"""Where a model's time goes: the steps, the machine's limits, and a web page of both."""
