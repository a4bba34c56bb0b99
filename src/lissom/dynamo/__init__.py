"""The backend of `torch.compile(model, backend="lissom")`, which PyTorch finds through an entry point."""

from lissom.dynamo.running import backend

__all__ = ["backend"]
