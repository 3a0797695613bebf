"""The guest helper. program.go joins these modules into one, so their top-level names must be distinct."""
