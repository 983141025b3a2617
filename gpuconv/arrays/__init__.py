"""The array libraries, behind one small interface."""
