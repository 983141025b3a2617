"""Plans for convolution by minimal filtering. Terms and layouts are those of specs/winograd.py."""
