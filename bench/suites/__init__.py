"""One module for each suite. Each defines `suite`; see the package `bench`."""
