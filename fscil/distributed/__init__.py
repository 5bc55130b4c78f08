"""Everything that needs Ray. Enter `runtime.connected` before importing the other modules: Ray reads settings then."""
