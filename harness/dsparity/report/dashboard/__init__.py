"""The dashboard's own pages. Python works out what they say, as JSON; the scripts in static/ only draw it."""
