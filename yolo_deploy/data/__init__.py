"""Data set readers, generated scenes and COCO metrics."""
