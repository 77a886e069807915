"""How a distribution shows itself: as text, as a picture, or as an xarray dataset."""
