"""The demo: the real pipeline on sample mail, in a folder that is removed afterwards."""
