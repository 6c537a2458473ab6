"""What is minimized: the samples, their statistics, the loss and the penalty."""
