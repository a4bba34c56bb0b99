"""Sample inputs, the activations that they give, and the error on those held out."""
