"""The HTML page that `tcn train` writes beside a model. It needs no torch and no network."""
