"""The timing harness and its reports."""
