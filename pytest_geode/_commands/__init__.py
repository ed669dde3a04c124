"""The `pytest-geode` commands, and the Python functions behind them."""
