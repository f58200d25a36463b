"""A sweep's tracking events, summaries and report."""
