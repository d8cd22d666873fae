"""The training loop. It knows no network and no loss: a `Task` supplies them."""
