"""Moving records to and from netCDF files."""
