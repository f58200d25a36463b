"""HTML and chart components of reports."""
