"""Inputs for the fuzz targets."""
