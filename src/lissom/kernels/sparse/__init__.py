"""Products with pruned weights and with sparse tensors."""
