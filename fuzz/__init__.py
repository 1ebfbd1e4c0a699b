"""Fuzz targets: `python -m fuzz.TARGET [libFuzzer flags]`. They need `pip install atheris`, and run outside CI."""
