"""Where weights come from: libraries' models, checkpoints, other complex-valued libraries."""
