"""RPC handlers of `sim serve`."""
