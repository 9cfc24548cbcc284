"""Looking changes nothing, and a lossless remedy loses nothing: a file for each kind of fault that broke that."""
