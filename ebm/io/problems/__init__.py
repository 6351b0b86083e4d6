"""A reader for each format of problem. `ebm.io.formats` lists them, and picks one for a file."""
