"""One small adapter for each runtime, behind one base class."""
