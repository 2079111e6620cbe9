"""The release, for the modules that lie below the package itself."""

__version__ = "0.2.0"
